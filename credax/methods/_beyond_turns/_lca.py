"""LCA: trains the model's score head to find a chain's first error, from outcomes."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from credax._options import check_choice, check_fields, check_range
from credax.losses import lca_first_error, lca_loss
from credax.losses._reward_model import POOLINGS, step_loss
from credax.methods._labels import marked, succeeded
from credax.methods._method import Credit, Method
from credax.models._step_scores import error_probs, step_features
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import Task
from credax.tasks._facts import check_info
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class LCA(Method):
    """Trains a reward model, not a policy, on the task's demonstrations.

    Each turn is a step. See `credax.lca_loss`, whose formula is our reconstruction.

    Attributes:
        pooling: `softmax`; the controls `mean`, `max` and `copied`; or `labels`, a
            reference that trains on each step's true `info["off_track"]`.
        alpha: The sharpness of `softmax`.
        threshold: Evaluation takes the first step above it for the first error.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"demonstrate"})
    needs_score_head: ClassVar[bool] = True
    min_group_size: ClassVar[int] = 1
    _takes_kl_reward: ClassVar[bool] = False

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
            check_info(self, task, "off_track")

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
