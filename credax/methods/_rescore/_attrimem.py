"""AttriMem: the reader answers again from random parts of the memory."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields, check_range
from credax.credit import attrimem_advantages, attrimem_support
from credax.methods._labels import marked
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Tokens, Trajectory, keep_only


@built_in("attrimem")
class AttriMem(Method):
    """Credits each written token; see `credax.attrimem_advantages`.

    The reader is the task's last role, and its turn is marked `info["answered"]`. For
    each token of an action, `info["stored_at"]` is its place in the reader's context,
    or -1. The answer gets no credit; freeze the reader with `roles.frozen`. As in the
    paper, a token that supports a wrong answer is paid too.

    Cost: 32 scorings.
    Fidelity: follows reports of the paper (Li, Bao et al., arXiv:2607.21106).

    Attributes:
        weight: Of the support's term.
        masks: Under how many each answer is scored again; equal ones count once.
        alpha: The lasso's penalty.
        standardise: Whether the lasso scales the masks to unit variance.
        per_action: Whether the tokens of one write share a score.
    """

    needs = frozenset({"info.stored_at", "info.answered"})

    weight: float = 0.5
    masks: int = 32
    alpha: float = 0.01
    standardise: bool = False
    per_action: bool = False

    def __post_init__(self) -> None:
        check_fields(self, weight=0, alpha=0)
        check_range("masks", self.masks, 8, 1024)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        answers = marked(trajectory, "answered")
        places = trajectory.info["stored_at"]
        sources = trajectory.turn_mask[..., None] & (places >= 0)
        sources &= answers.any(-1)[..., None, None]
        flat = (*sources.shape[:2], 1, -1)
        keep = sources.reshape(flat) & jax.random.bernoulli(
            key, shape=(*flat[:2], self.masks, sources[0, 0].size)
        )
        dropped = jnp.where(sources.reshape(flat) & ~keep, places.reshape(flat), -1)
        width = probes.task.spec.max_action_tokens
        contexts, answer = _readings(trajectory, answers.argmax(-1), dropped, width)
        twin = _first_equal(keep)
        wanted = sources.any((-2, -1))[..., None] & (twin == jnp.arange(self.masks))
        scores = probes.rescore(
            contexts, answer, wanted, role=max(probes.task.spec.roles)
        )
        log_prob = jnp.take_along_axis(scores, twin, -1)
        support = attrimem_support(
            keep, log_prob, alpha=self.alpha, standardise=self.standardise
        ).reshape(sources.shape)
        advantages = attrimem_advantages(
            trajectory.returns,
            support,
            sources,
            weight=self.weight,
            per_action=self.per_action,
        )
        by_token = trajectory.place_actions(advantages * ~answers[..., None])
        return Credit(
            advantages=by_token,
            turn_credit=trajectory._turn_means(by_token),
            evidence={"support": support.sum(-1)},
        )


def _first_equal(masks: jax.Array) -> jax.Array:
    """Returns, for each of `[..., M, N]` masks, the index of its first copy."""
    beyond = masks @ ~masks.mT
    return (beyond | beyond.mT).argmin(-1)


def _readings(
    trajectory: Trajectory, turns: jax.Array, dropped: jax.Array, width: int
) -> tuple[Tokens, Tokens]:
    """The reader's context without each of `[B, G, M, D]` places, and its answer."""

    def one(episode: Trajectory, turn: jax.Array, dropped: jax.Array) -> Any:
        row = episode.tokens[episode.context[turn]]
        index = jnp.arange(len(row))
        kept = (index < episode.turn_starts[turn]) & ~jnp.isin(index, dropped)
        answer = jax.tree.map(lambda x: x[turn], episode.actions(width)[0])
        return keep_only(row, kept), answer

    each_mask = jax.vmap(one, (None, None, 0))
    return jax.vmap(jax.vmap(each_mask))(trajectory, turns, dropped)
