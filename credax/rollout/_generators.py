"""The two ways to run a policy's model: on padded arrays, or through an engine.

Each method also returns the number of tokens that the model ran.
"""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import replicated
from credax._core.processes import from_all, own_share
from credax.models import (
    Choices,
    Engine,
    Queries,
    Transformer,
    sample_choices,
    score_on,
    score_rows,
)
from credax.rollout._actors import Demonstrator, PolicyActor
from credax.rollout._alternatives import listed_probs
from credax.rollout._layout import Layout
from credax.rollout._play import Script, Start, play_episodes
from credax.rollout._policy import Actions, Policy
from credax.rollout._programs import DEMONSTRATOR, Player, Written, play_programs
from credax.tasks import Request, Task
from credax.trajectory import Tokens, Trajectory, concatenate

_CHUNK_ROWS = 64
_TOKENS_AT_ONCE = 4096
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 64, 2048  # Episodes on the host, each with a thread.

T = TypeVar("T")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Padded:
    """Gives every episode a row of full length. It can be traced, so it suits toys."""

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """What the model reads within saves no later tokens."""
        return contextlib.nullcontext()

    def play(
        self,
        policy: Policy | None,
        task: Task,
        start: Start,
        script: Script | None = None,
    ) -> tuple[Trajectory, jax.Array]:
        """Plays the episodes. Without a policy, the task's demonstrator does."""
        actor = Demonstrator(task) if policy is None else PolicyActor(policy, task)
        played = play_episodes(actor, task, start, script)
        # An episode that only repeats its script is never read.
        sampled = True if script is None else script.turns < task.spec.max_turns
        return played, played.token_mask.sum((-2, -1)).sum(where=sampled)

    def play_each(
        self, play: Callable[[jax.Array, "Padded"], T], count: int, at_once: int
    ) -> T:
        """Stacks `play(number, generator)` for each number up to `count`."""
        numbers = jnp.arange(count)
        return jax.lax.map(lambda n: play(n, self), numbers, batch_size=at_once)

    def score(
        self, model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The targets' log-probabilities in the wanted rows of `[M, L]`."""
        read = jnp.where(wanted, contexts.length + targets.length - 1, 0).sum()
        return _score_in_chunks(model, contexts, targets, wanted), read

    def action_log_probs(
        self, policy: Policy, task: Task, episodes: Trajectory, wanted: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The `log_prob` that the policy gives the wanted ones of `[N]` episodes."""
        limit = task.spec.max_turns * task.spec.max_action_tokens
        scores = _action_log_probs(policy, episodes, limit, task.spec.roles)
        read = episodes.token_mask.sum((-2, -1)).sum(where=wanted)
        return jnp.where(wanted[:, None, None], scores, 0.0), read

    def next_token_probs(
        self,
        model: Transformer,
        contexts: Tokens,
        legal: jax.Array | None,
        options: jax.Array,
        temperature: float,
    ) -> tuple[jax.Array, jax.Array]:
        """The chance that each of `[M, L]` contexts goes on with each option."""
        probs = _next_token_probs(model, contexts, legal, options, temperature)
        return probs, contexts.length.sum()


class Pooled(NamedTuple):
    """The same from the host, where all calls share the engine's pool."""

    capacity: int
    engine: Engine
    layout: Layout
    wants: frozenset[str]  # See `Episode`.

    @classmethod
    def of(cls, task: Task, episodes: int, forks: bool = False) -> "Pooled":
        capacity = episodes * task.spec.max_tokens
        return cls(
            capacity, Engine(capacity), Layout(), frozenset({"fork"} if forks else ())
        )

    def aside(self) -> contextlib.AbstractContextManager[None]:
        return self.engine.aside()

    def play(
        self,
        policy: Policy | None,
        task: Task,
        start: Start,
        script: Script | None = None,
    ) -> tuple[Trajectory, jax.Array]:
        before, player = self.engine.tokens, DEMONSTRATOR
        if policy is not None:
            for model in (policy.model, *policy.own.values()):
                self.engine.load(model)
            # As many at once as the pools hold. Few use more than half of their room.
            room = len(task.spec.roles) * task.spec.max_length // 2
            at_once = min(
                max(self.engine.slots // room, _FEWEST_AT_ONCE), _MOST_AT_ONCE
            )
            player = Player(functools.partial(self._sample, policy), at_once=at_once)
        played = play_programs(
            player, task, start, script, layout=self.layout, wants=self.wants
        )
        return played, self._since(before)

    def play_each(
        self, play: Callable[[jax.Array, "Pooled"], T], count: int, at_once: int
    ) -> T:
        """An engine holds on to its models, so each gets one of its own."""
        results = [
            play(number, self._replace(engine=Engine(self.capacity // count)))
            for number in jnp.arange(count)
        ]
        return concatenate([jax.tree.map(lambda x: x[None], x) for x in results], 0)

    def score(
        self, model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        before, rows = self.engine.tokens, np.flatnonzero(replicated(wanted))
        scores = np.zeros(len(wanted), np.float32)
        pairs = _lists(contexts, rows), _lists(targets, rows)
        own = slice(*rows.searchsorted([(x := own_share(len(wanted))).start, x.stop]))
        self.engine.load(model)
        found = from_all(lambda: score_on(self.engine, model, *(x[own] for x in pairs)))
        scores[rows] = np.concatenate(found)
        return jnp.asarray(scores), self._since(before)

    def action_log_probs(
        self, policy: Policy, task: Task, episodes: Trajectory, wanted: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        before, temperature = self.engine.tokens, policy.temperature or 1.0
        actions = Actions.of(episodes, episodes.action_mask & wanted[:, None, None])
        scores = np.zeros(episodes.tokens.shape, np.float32)
        for role, contexts in policy._owners(actions.role):
            sequences, queries, where = actions.asked(contexts)
            scores[where] = self._log_probs(
                policy.model_of(role), sequences, queries, temperature
            )
        return jnp.asarray(scores), self._since(before)

    def next_token_probs(
        self,
        model: Transformer,
        contexts: Tokens,
        legal: jax.Array | None,
        options: jax.Array,
        temperature: float,
    ) -> tuple[jax.Array, jax.Array]:
        before, rows = self.engine.tokens, np.arange(len(contexts.length))
        sequences, row = _lists(contexts, rows), rows.repeat(len(options))
        queries = Queries(
            row,
            np.array([len(ids) - 1 for ids in sequences])[row],
            np.tile(np.asarray(options), len(rows)),
            None if legal is None else np.asarray(replicated(legal))[row],
        )
        log_probs = self._log_probs(model, sequences, queries, temperature)
        return jnp.exp(log_probs.reshape(len(rows), -1)), self._since(before)

    def listed_probs(
        self, policy: Policy, trajectory: Trajectory, wanted: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The policy's chance of each wanted action of each turn, `[B, G, T, K]`."""
        before = self.engine.tokens
        return listed_probs(self.engine, policy, trajectory, wanted), self._since(
            before
        )

    def _log_probs(
        self,
        model: Transformer,
        sequences: list[np.ndarray],
        queries: Queries,
        temperature: float,
    ) -> np.ndarray:
        """Scores the queries, which are sorted by row. Processes share the work."""
        rows = own_share(len(sequences))
        own = sequences[rows.start : rows.stop], queries.within(np.array(rows, int))[1]
        self.engine.load(model)
        found = from_all(lambda: self.engine.log_probs(model, *own, temperature))
        return np.concatenate(found)

    def _sample(
        self, policy: Policy, calls: list[tuple[Request, np.ndarray]]
    ) -> list[Written]:
        batches, written = collections.defaultdict(list), {}
        for row, (request, _) in enumerate(calls):
            role = request.role if request.role in policy.own else -1
            batches[role, id(request.stop), type(request.legal)].append(row)
        for (role, _, kind), rows in batches.items():
            requests, keys = zip(*(calls[row] for row in rows), strict=True)
            contexts, legal = [x.ids for x in requests], [x.legal for x in requests]
            limits = np.array([x.limit for x in requests])
            given = np.stack(keys), policy.model_of(role), contexts, limits
            if kind is Choices:
                (ids, length), log_prob = sample_choices(
                    self.engine, *given, legal, policy.temperature
                )
            else:
                (ids, length), log_prob = self.engine.sample(
                    *given,
                    temperature=policy.temperature,
                    stop=requests[0].stop,
                    legal=None if legal[0] is None else np.stack(legal),
                )
            for place, row in enumerate(rows):
                written[row] = ids[place, : length[place]].tolist(), log_prob[place]
        return [written[row] for row in range(len(calls))]

    def _since(self, before: int) -> jax.Array:
        return jnp.int32(sum(from_all(lambda: self.engine.tokens - before)))


Generator = Padded | Pooled


def generator_for(task: Task, episodes: int, *, forks: bool = False) -> Generator:
    """Chooses the generator for a task, sized for about `episodes` episodes."""
    return Padded() if task.jittable else Pooled.of(task, episodes, forks)


def _lists(tokens: Tokens, rows: np.ndarray) -> list[np.ndarray]:
    ids, length = jax.device_get(replicated(tokens))
    return [ids[row, : length[row]] for row in rows]


@jax.jit
def _score_in_chunks(
    model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
) -> jax.Array:
    size = min(_CHUNK_ROWS, len(wanted))
    order = jnp.pad(
        jnp.argsort(~wanted, stable=True), (0, -len(wanted) % size), mode="edge"
    )

    def score_chunk(chunk: jax.Array, scores: jax.Array) -> jax.Array:
        rows = order.reshape(-1, size)[chunk]
        batch = jax.tree.map(lambda x: x[rows], (contexts, targets))
        return scores.at[rows].set(score_rows(model, *batch))

    scores = jax.lax.fori_loop(
        0, -(-wanted.sum() // size), score_chunk, jnp.zeros(len(wanted))
    )
    return jnp.where(wanted, scores, 0.0)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _action_log_probs(
    policy: Policy, episodes: Trajectory, limit: int, roles: tuple[int, ...]
) -> jax.Array:
    scores = policy.score_actions(episodes, max_actions=limit, roles=roles)
    return replicated(jax.lax.stop_gradient(scores.log_prob))


@functools.partial(jax.jit, static_argnames="temperature")
def _next_token_probs(
    model: Transformer,
    contexts: Tokens,
    legal: jax.Array | None,
    options: jax.Array,
    temperature: float,
) -> jax.Array:
    def one(row: tuple[Tokens, jax.Array | None]) -> jax.Array:
        (ids, length), allowed = row
        hidden = model.encode(ids[None])[0, length - 1]
        log_probs = model.log_probs(hidden, temperature=temperature, legal=allowed)
        return jnp.exp(log_probs[options])

    at_once = max(_TOKENS_AT_ONCE // contexts.ids.shape[-1], 1)
    return replicated(jax.lax.map(one, (contexts, legal), batch_size=at_once))
