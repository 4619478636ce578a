"""The policy: a model and how it is sampled, for acting and for the loss alike."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax._core.devices import replicated
from credax.models import (
    Backbone,
    Params,
    Queries,
    Transformer,
    is_forced,
    next_choices,
    own_copies,
    pick,
)
from credax.trajectory import PER_TOKEN, Trajectory, is_listed


class ActionScores(NamedTuple):
    """Per token, `[..., C, L]` each; 0 where the policy did not write."""

    log_prob: jax.Array
    entropy: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Policy:
    """A transformer and its sampling temperature.

    Attributes:
        model: The transformer of every role that has none of its own.
        temperature: 0 always takes the likeliest token, and is for evaluation only.
        own: By role, the transformers of the others. All have one architecture.
    """

    model: Transformer
    temperature: float = dataclasses.field(default=1.0, metadata={"static": True})
    own: dict[int, Transformer] = dataclasses.field(default_factory=dict, hash=False)

    def model_of(self, role: int) -> Transformer:
        """The transformer that a role reads and writes with."""
        return self.own.get(role, self.model)

    def score_actions(
        self,
        trajectory: Trajectory,
        *,
        max_actions: int | None = None,
        roles: Sequence[int] | None = None,
    ) -> ActionScores:
        """Reads recorded episodes again, differentiably, as the sampler saw them.

        Args:
            trajectory: Episodes with any leading axes.
            max_actions: A bound on the action tokens of one context. The output head
                runs on that many places rather than on all `L`.
            roles: The task's `spec.roles`; needed if any role has its own model.

        Returns:
            The `log_prob` and `entropy` of each action token, `[..., C, L]` each.
        """
        legal = by_place(trajectory)
        legal = None if legal is None else _legal_by_token(trajectory, legal)
        if not self.own:
            return self._score(self.model, trajectory, legal, max_actions)
        if roles is None:
            raise InputError("roles have their own models; pass roles=task.spec.roles")
        scores = ActionScores(*jnp.zeros((2, *trajectory.tokens.shape)))
        further = np.arange(len(roles), trajectory.tokens.shape[-2])  # Of any role.
        owner = jnp.where(
            jnp.isin(trajectory.role, np.array([*self.own])), trajectory.role, -1
        )
        for role, own in self._owners(np.array(roles)):
            contexts = np.append(np.flatnonzero(own), further)
            rows = {n: getattr(trajectory, n)[..., contexts, :] for n in PER_TOKEN}
            rows["action_mask"] &= (owner[..., contexts] == role)[..., None]
            part = self._score(
                self.model_of(role),
                dataclasses.replace(trajectory, **rows),
                None if legal is None else legal[..., contexts, :, :],
                max_actions,
            )
            scores = jax.tree.map(
                lambda whole, x, c=contexts: whole.at[..., c, :].add(x), scores, part
            )
        return scores

    def _readers(self, roles: Sequence[int]) -> list[tuple[Transformer, np.ndarray]]:
        """Returns each model that is in use, with the contexts that it reads."""
        owners = self._owners(np.array(roles))
        return [(self.model_of(role), np.flatnonzero(own)) for role, own in owners]

    def _owners(self, roles: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Returns each role with its own model (-1 for the rest), and its mask."""
        owners = np.where(np.isin(roles, [*self.own]), roles, -1)
        return [(role, owners == role) for role in np.unique(owners).tolist()]

    def _score(
        self,
        model: Transformer,
        trajectory: Trajectory,
        legal: jax.Array | None,
        max_actions: int | None,
    ) -> ActionScores:
        shape = trajectory.tokens.shape
        tokens, real, acted = (
            field.reshape(-1, shape[-1])
            for field in (
                trajectory.tokens,
                trajectory.token_mask,
                trajectory.action_mask,
            )
        )
        rows = jnp.arange(len(tokens))[:, None]
        places = jnp.argsort(~acted, axis=-1, stable=True)[:, :max_actions]
        if legal is not None:
            legal = legal.reshape(*tokens.shape, -1)[rows, places]
            if is_listed(legal):
                blank = jnp.zeros((*places.shape, model.config.vocab_size + 1), bool)
                legal = jnp.put_along_axis(blank, legal, True, -1, inplace=False)[
                    ..., :-1
                ]
        log_probs = model.log_probs(
            model.encode(tokens, real)[rows, places - 1],
            temperature=self.temperature or 1.0,
            legal=legal,
        )

        def put_back(values: jax.Array) -> jax.Array:
            spread = jnp.zeros(tokens.shape).at[rows, places].set(values)
            return jnp.where(acted, spread, 0.0).reshape(shape)

        return ActionScores(
            log_prob=put_back(
                pick(log_probs, jnp.where(acted, tokens, 0)[rows, places])
            ),
            entropy=put_back(-(jnp.exp(log_probs) * log_probs).sum(-1)),
        )


def policy_of(backbone: Backbone, params: Params, temperature: float = 1.0) -> Policy:
    own = {role: backbone.model(x) for role, x in own_copies(params).items()}
    return Policy(backbone.model(params), temperature, own)


def by_place(trajectory: Trajectory) -> jax.Array | None:
    """The limit at each place of each action: `[..., T, A, V]`, or `K` open tokens."""
    if (legal := trajectory.legal) is None or not is_listed(legal):
        return legal
    return next_choices(legal, trajectory.actions(legal.shape[-1])[0].ids)


def _legal_by_token(trajectory: Trajectory, legal: jax.Array) -> jax.Array:
    """Spreads `[..., T, A, V]` limits over the tokens, to `[..., C, L, V]`."""
    *batch, _, width, vocab_size = legal.shape
    index = trajectory._action_index(width)[..., None]
    return jnp.take_along_axis(legal.reshape(*batch, 1, -1, vocab_size), index, axis=-2)


class Actions(NamedTuple):
    """Some action tokens of `N` episodes."""

    tokens: np.ndarray  # `[N, C, L]`
    wanted: np.ndarray  # `[N, C, L]`
    role: np.ndarray  # `[N, C]`
    length: np.ndarray  # How much of each context they follow, `[N, C]`.
    legal: np.ndarray | None  # `[N, T * A, V]`, or the open tokens, `[N, T * A, K]`.
    legal_index: np.ndarray | None  # Of each token in `legal`, `[N, C, L]`.

    @classmethod
    def of(cls, episodes: Trajectory, wanted: jax.Array) -> Self:
        legal, index = by_place(episodes), None
        if legal is not None:
            index = episodes._action_index(legal.shape[-2])
            legal = legal.reshape(len(legal), -1, legal.shape[-1])
        tokens, chosen, role, *limits = jax.device_get(
            replicated((episodes.tokens, wanted, episodes.role, legal, index))
        )
        if is_listed(limits[0]):  # A token with one value has a log-probability of 0.
            forced = is_forced(limits[0])[:, None]
            chosen = chosen & ~np.take_along_axis(forced, limits[1], -1)
        length = np.where(chosen, np.arange(chosen.shape[-1]), 0).max(-1)
        return cls(tokens, chosen, role, length, limits[0], limits[1])

    def asked(
        self, contexts: np.ndarray
    ) -> tuple[list[np.ndarray], Queries, tuple[np.ndarray, ...]]:
        """Returns the masked contexts' tokens and queries, and the answers' places."""
        episode, context = np.nonzero(self.length * contexts)
        sequences = [
            self.tokens[n, c, : self.length[n, c]]
            for n, c in zip(episode, context, strict=True)
        ]
        row, place = np.nonzero(self.wanted[episode, context])
        where, legal = (episode[row], context[row], place), None
        if self.legal is not None and self.legal_index is not None:
            legal = self.legal[episode[row], self.legal_index[where]]
        return sequences, Queries(row, place - 1, self.tokens[where], legal), where
