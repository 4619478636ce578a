"""LCA: trains the model's score head to find a chain's first error, from outcomes."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_fields, check_range
from credax.losses import POOLINGS, lca_first_error, lca_loss, step_loss
from credax.methods._labels import marked, succeeded
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.models import error_probs, step_features
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import Task, check_needs
from credax.trajectory import Trajectory


@built_in("lca")
class LCA(Method):
    """Trains a reward model, not a policy, on the task's demonstrations.

    Each turn is a step. See `credax.lca_loss`, whose formula is our reconstruction.
    `eval/success` is the share of chains whose first error, or lack of one, is named.
    If the task does not know them, it is the share whose outcome is told.

    Cost: none.
    Fidelity: our formulas, after the paper (Jia, Fang, Ding et al., arXiv:2606.27739).

    Attributes:
        pooling: `softmax`; the controls `mean`, `max` and `copied`; or `labels`, a
            reference that trains on each step's true `info["off_track"]`.
        alpha: The sharpness of `softmax`.
        threshold: Evaluation takes the first step above it for the first error.
    """

    needs = frozenset({"demonstrate", "score_head", "task_reward"})
    min_group_size = 1

    pooling: str = "softmax"
    alpha: float = 5.0
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_choice("pooling", self.pooling, (*POOLINGS, "labels"))
        check_fields(self, alpha=0)
        check_range("threshold", self.threshold, 0, 1)

    def check(self, task: Task) -> None:
        super().check(task)
        if self.pooling == "labels":
            check_needs(self, task, {"info.off_track"})

    def collect(self, key: jax.Array, state: Any, probes: Probes) -> Trajectory:
        return demonstrate(
            key, probes.task, probes.problems, group_size=probes.group_size
        )

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        """A step's reward is the chance that nothing is wrong yet; for display."""
        probes.spend("rescore", trajectory.token_mask.sum())
        return Credit.from_turns(trajectory, 1 - _errors(probes, trajectory))

    def loss(self, policy: Policy, episodes: Trajectory) -> jax.Array:
        logits = policy.model.head_scores(step_features(policy.model, episodes))
        mask = episodes.turn_mask
        if self.pooling == "labels":
            return step_loss(logits, marked(episodes, "off_track"), mask)
        return lca_loss(
            logits, succeeded(episodes), mask, alpha=self.alpha, pooling=self.pooling
        )

    def evaluate(self, key: jax.Array, probes: Probes) -> dict[str, jax.Array]:
        """Success is naming the first error, or if that is not known, the outcome."""
        chains = self.collect(key, None, probes)
        named = lca_first_error(
            _errors(probes, chains), chains.turn_mask, threshold=self.threshold
        )
        tells_outcome = (named < 0) == succeeded(chains)
        metrics = {"success": tells_outcome, "tells_outcome": tells_outcome}
        if "off_track" in chains.info:
            true = lca_first_error(marked(chains, "off_track"))
            metrics["success"], metrics["has_error"] = named == true, true >= 0
            metrics["finds_error"] = (named == true) & (true >= 0)
        return {name: x.astype(jnp.float32) for name, x in metrics.items()}


def _errors(probes: Probes, chains: Trajectory) -> jax.Array:
    return error_probs(probes.policy.model, chains)
