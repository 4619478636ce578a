"""A batch of the sampled audit: its episodes, their credit, and forks to check it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.devices import replicated
from credax.methods import Credit, Method, action_ids, state_ids
from credax.models import split_model, with_frozen
from credax.rollout import (
    Generator,
    Policy,
    Probes,
    call_hook,
    first_edits,
)
from credax.tasks import Task
from credax.training import Experiment
from credax.trajectory import Trajectory

PAIRS = 4  # Of forks, at each turn that is checked.
_CHECKED = 4  # Turns, for each group.
_EVEN_SHARE = 0.5  # Of the checks. The others go where the methods put their credit.

Sums = dict[str, np.ndarray]  # Each has a number for each group.


class OtherEpisodes(InputError):
    """A method does not train on the group that was played."""


class TooCostly(InputError):
    """A method's forks would pass its share of the budget."""


class Batch(NamedTuple):
    """`Bank.play` makes it. Its generator has read the episodes."""

    problems: jax.Array
    episodes: Trajectory
    tokens: jax.Array
    generator: Generator


class Credited(NamedTuple):
    turns: jax.Array  # `[B, G, T]`
    tokens: jax.Array  # Beyond those of playing.
    steps: jax.Array  # Of the environment, likewise.
    state: Any


class Bank:
    """Plays batches with one policy. On a small token task each stage is compiled."""

    def __init__(self, experiment: Experiment, task: Task, policy: Policy, tries: bool):
        self._experiment, self._task, self._policy = experiment, task, policy
        self._tries, self._backend = tries, experiment.backend
        self._frozen = split_model(policy.model)[0].frozen  # Critics store none.
        self._stage = functools.cache(
            lambda stage, *fixed: self._backend.jit(functools.partial(stage, *fixed))
        )

    def play(self, key: jax.Array, problems: jax.Array) -> Batch:
        generator = self._generator(len(problems))
        played = self._stage(self._play)(generator, self._policy, key, problems)
        return Batch._make((problems, *played, generator))

    def start(self, method: Method, state: Any) -> Any:
        """What training adds to a method's first state."""
        problems = jnp.zeros(self._experiment.config.batch_size, int)
        generator = self._generator(len(problems))
        probes = self._probes(Probes, generator, self._policy, problems)
        lent = with_frozen(state, self._frozen)
        return with_frozen(probes._call(method.prepare, lent, probes), {})

    def credit(
        self,
        key: jax.Array,
        batch: Batch,
        method: Method,
        state: Any,
        most_turns: float,
    ) -> Credited:
        """Credits a batch. On the engine, it refuses forks of over `most_turns`."""
        limit = math.inf if self._backend.is_traced else most_turns
        stage = self._stage(self._credit, _Own(method), limit)
        state = with_frozen(state, self._frozen)
        with batch.generator.aside():  # Or a later method would find its work done.
            given = self._policy, key, batch.problems, batch.episodes, state
            return stage(batch.generator, *given)

    def check(
        self, key: jax.Array, batch: Batch, credits: dict[str, np.ndarray]
    ) -> tuple[Sums, int]:
        """Unbiased sums over each group's turns, and the tokens that they cost.

        With `A` for the true advantage, `square` sums `A * A`, and a method's name sums
        its credit times `A`.
        """
        mask = np.asarray(replicated(batch.episodes.turn_mask))
        chance = _chances(mask, [*credits.values()])
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        drawn = rng.choice(mask.size, _CHECKED * len(mask), p=chance.ravel())
        at = np.unravel_index(drawn, mask.shape)
        given = batch.generator, self._policy, key, batch.episodes, at
        gaps, tokens = jax.device_get(self._stage(self._gaps)(*given))

        def by_group(terms: np.ndarray) -> np.ndarray:
            return np.bincount(at[0], terms / (len(drawn) * chance[at]), len(mask))

        # A product of two different pairs has none of the noise that a square has.
        square = (gaps.sum(-1) ** 2 - (gaps**2).sum(-1)) / (PAIRS * (PAIRS - 1))
        sums = {"square": square, "matter": (abs(gaps) > 1e-6).any(-1)}
        sums |= {f"along/{k}": x[at] * gaps.mean(-1) for k, x in credits.items()}
        return {name: by_group(terms) for name, terms in sums.items()}, int(tokens)

    def _generator(self, groups: int) -> Generator:
        episodes = groups * (self._experiment.config.group_size + 2 * _CHECKED * PAIRS)
        return self._backend.generator(self._task, episodes, self._task.can_fork)

    def _probes(
        self, kind: Any, generator: Generator, policy: Policy, problems: Any
    ) -> Any:
        size, judge = self._experiment.config.group_size, self._experiment.judge
        return kind(
            policy,
            self._task,
            problems,
            group_size=size,
            judge=judge,
            generator=generator,
        )

    def _play(
        self, generator: Generator, policy: Policy, key: jax.Array, problems: jax.Array
    ) -> tuple[Trajectory, jax.Array]:
        probes = self._probes(Probes, generator, policy, problems)
        return probes.play(key, lookahead=self._tries), probes.tokens["play"]

    def _credit(
        self,
        own: "_Own",
        most_turns: float,
        generator: Generator,
        policy: Policy,
        key: jax.Array,
        problems: jax.Array,
        episodes: Trajectory,
        state: Any,
    ) -> Credited:
        probes, method = self._probes(_Lent, generator, policy, problems), own.method
        probes.lent, probes.turns_left = episodes, most_turns
        keys = jax.random.split(key, 3)
        if probes._call(method.collect, keys[0], state, probes) is not episodes:
            raise OtherEpisodes("it trains on episodes of its own, which others lack")
        credit = probes._call(method.credit, keys[1], state, probes, episodes)
        state = call_hook(self._task, method.update, keys[2], state, episodes, credit)
        tokens = sum(probes.tokens.values(), jnp.int32(0))
        return Credited(
            replicated(_by_turn(episodes, credit)),
            tokens,
            probes.steps,
            with_frozen(state, {}),
        )

    def _gaps(
        self,
        generator: Generator,
        policy: Policy,
        key: jax.Array,
        episodes: Trajectory,
        at: tuple[np.ndarray, ...],
    ) -> tuple[jax.Array, jax.Array]:
        """Estimates each turn's advantage from pairs of forks, `[turns, PAIRS]`."""
        group, rollout, turn = (jnp.repeat(x[:, None], PAIRS, 1) for x in at)
        probes = self._probes(Probes, generator, policy, episodes.problem[:, 0])
        forks = probes.fork_in_pairs(key, episodes[group, rollout], turn[..., None])
        return replicated(jnp.diff(forks.returns)[..., 0, 0]), probes.tokens["fork"]


def describe(episodes: Trajectory, width: int) -> Sums:
    """Counts of what makes a task easy or hard to credit."""
    given = state_ids(episodes), action_ids(episodes, width), episodes.turn_mask
    states, actions, mask, returns = jax.device_get(
        replicated((*given, episodes.returns))
    )
    later = mask & (np.arange(mask.shape[-1]) > 0)  # A group always starts alike.
    recurring, repeated = np.zeros((2, len(mask)))
    for group, played in enumerate(mask):
        ids, counts = np.unique(states[group][played], return_counts=True)
        recurring[group] = np.isin(states[group][later[group]], ids[counts > 1]).sum()
        moves = np.c_[
            played.nonzero()[0], states[group][played], actions[group][played]
        ]
        repeated[group] = len(moves) - len(np.unique(moves, axis=0))
    acted = np.where(mask, actions, 0)
    return {
        "turns": mask.sum((1, 2)),
        "later": later.sum((1, 2)),
        "recurring": recurring,
        "repeated": repeated,
        "return": returns.mean(-1),
        "tied": np.ptp(returns, axis=-1) == 0,
        "identical": (acted == acted[:, :1]).all((1, 2)),
    }


class _Own:
    """A method as a key of a cache: its options may not hash."""

    def __init__(self, method: Method):
        self.method = method

    def __hash__(self) -> int:
        return id(self.method)

    def __eq__(self, other: object) -> bool:
        return hash(self) == hash(other)


class _Lent(Probes):
    """Probes whose first `play` gives the bank's episodes, and which count steps."""

    lent: Trajectory | None
    turns_left: float
    steps: Any = 0

    def play(
        self, key: jax.Array, *, group_size: int | None = None, lookahead: bool = False
    ) -> Trajectory:
        played, self.lent = self.lent, None
        is_usual = group_size in (None, self.group_size)
        if played is None or not is_usual or lookahead > ("tried_steps" in played.info):
            played = super().play(key, group_size=group_size, lookahead=lookahead)
            self.steps += played.turn_mask.sum()
        self.steps += played.info["tried_steps"].sum() if lookahead else 0
        return played

    def fork(
        self, key: jax.Array, trajectory: Trajectory, turns: ArrayLike
    ) -> Trajectory:
        forks = functools.partial(super().fork, key, trajectory, turns)
        return self._counted(forks, trajectory, jnp.asarray(turns))

    def replay(
        self, key: jax.Array, trajectory: Trajectory, **edits: Any
    ) -> Trajectory:
        replays = functools.partial(super().replay, key, trajectory, **edits)
        masks = {k: x for k, x in edits.items() if k != "fresh_luck"}
        first = first_edits(trajectory, **masks)
        return self._counted(replays, trajectory, first)

    def _counted(
        self, branch: Callable[[], Trajectory], source: Trajectory, first: jax.Array
    ) -> Trajectory:
        length = source.turn_mask.sum(-1, keepdims=True)
        if self.turns_left < math.inf:
            self.turns_left -= (
                asked := int(replicated((length - first).clip(0).sum()))
            )
            if self.turns_left < 0:
                times = asked / int(replicated(length.sum()))
                raise TooCostly(
                    f"it forks about {times:,.1f} turns for each one played, which "
                    "this budget cannot pay for"
                )
        branches = branch()
        self.steps += (branches.turn_mask.sum(-1) - first).sum(where=first < length)
        return branches


def _by_turn(episodes: Trajectory, credit: Credit) -> jax.Array:
    """What the loss is given; or what is shown, if further episodes are trained on."""
    if credit.extra is not None:
        return credit.turn_credit
    weights = 1 if credit.weights is None else credit.weights
    return episodes._turn_means(credit.advantages * weights)


def _chances(mask: np.ndarray, credits: list[np.ndarray]) -> np.ndarray:
    """Returns each turn's chance of being checked; any above 0 is unbiased."""
    even = mask / mask.sum()
    shares = [abs(x) / abs(x).sum(dtype=float) for x in credits if x.any()] or [even]
    chance = _EVEN_SHARE * even + (1 - _EVEN_SHARE) * np.mean(shares, 0) * mask
    return chance / chance.sum()
