"""A token task cut down to a few fixed prompts, and the list of all its episodes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_range
from credax.models import STOPPED
from credax.rollout._actors import Silent
from credax.rollout._exact import Tree
from credax.rollout._play import Script, Start, play_episodes
from credax.tasks import Gold, Spec, Step, Task, name_of
from credax.trajectory import Tokens, Trajectory

MAX_EPISODES = 100_000
_CHUNK = 2048


class TooLarge(InputError):
    """A task's episodes cannot all be listed."""


class _State(NamedTuple):
    inner: Any
    luck: jax.Array  # Key data, which moves on with each turn whatever is played.


class Enumerated(Task):
    """A token task whose only randomness is the policy's, so that all of it is known.

    Each of the first `prompts` problems has one fixed reset key, and one fixed key for
    each turn. What `task` leaves to chance is thus drawn once per prompt. The episodes
    are listed at once, through the rollout loop, and may number 100,000.

    Attributes:
        task: The task within, whose other attributes show through.
        tree: Every episode, with exact values under any policy.

    Raises:
        ValueError: If the task runs on the host, or has too many episodes.
    """

    def __init__(self, task: Task, prompts: int, *, seed: int = 0):
        check_range("prompts", prompts, 1, MAX_EPISODES)
        self.task: Any = task
        self._seed, self.can_fork = seed, task.can_fork
        self._prompts = min(prompts, task.spec.num_problems or prompts)
        if not task.jittable:
            raise _too_large(self, "it is a text task")
        self.tree = Tree.of(_all_episodes(self), self.spec)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "task"), name)

    @property
    def _name(self) -> str:
        return str(self.task._name)

    @property
    def _remedies(self) -> dict[str, str]:
        return dict(self.task._remedies)

    @property
    def spec(self) -> Spec:
        return dataclasses.replace(self.task.spec, num_problems=self._prompts)

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        fixed = jax.random.fold_in(jax.random.key(self._seed), problem)
        reset_key, luck = jax.random.split(fixed)
        return _with_luck(self.task.reset(reset_key, problem), luck)

    def step(self, key: jax.Array, state: _State, action: Tokens) -> Step:
        now, later = jax.random.split(jax.random.wrap_key_data(state.luck))
        return _with_luck(self.task.step(now, state.inner, action), later)

    def gold(self, state: _State) -> Gold:
        return self.task.gold(state.inner)

    def demonstrate(self, key: jax.Array, state: _State) -> Tokens:
        return self.task.demonstrate(key, state.inner)

    def evidence(self, state: _State) -> Tokens:
        return self.task.evidence(state.inner)

    def hint(self, state: _State, guide: Trajectory) -> Tokens:
        return self.task.hint(state.inner, guide)

    @property
    def provides(self) -> frozenset[str]:
        return self.task.provides

    @property
    def vocabulary(self) -> Sequence[str]:
        return self.task.vocabulary

    @property
    def role_names(self) -> Sequence[str]:
        return self.task.role_names

    def decode(self, ids: Sequence[int]) -> str:
        return self.task.decode(ids)


def _with_luck(step: Step, luck: jax.Array) -> Step:
    return dataclasses.replace(
        step, state=_State(step.state, jax.random.key_data(luck))
    )


def _all_episodes(task: Enumerated) -> Trajectory:
    """Grows scripts turn by turn. Playing one shows if it goes on, and how it may."""
    spec = task.spec
    problem = np.arange(task._prompts)
    # Unwritten places hold -1.
    scripts = np.full((len(problem), spec.max_turns, spec.max_action_tokens), -1)
    play = functools.partial(
        _play_scripts, jax.jit(functools.partial(_play_chunk, task))
    )
    for turn in range(spec.max_turns):
        played = play(problem, scripts)
        alive = np.asarray(played.turn_mask)[:, turn]
        legal = None if played.legal is None else np.asarray(played.legal)[alive, turn]
        parent, actions = _all_actions(task, turn, legal, alive)
        rows = np.concatenate([np.flatnonzero(~alive), np.flatnonzero(alive)[parent]])
        problem, scripts = problem[rows], scripts[rows]
        scripts[(~alive).sum() :, turn] = actions

    # Actions that a full context cuts short may have become the same.
    episodes = play(problem, scripts)
    written, _ = episodes.actions(spec.max_action_tokens)
    ids = np.where(written.mask, written.ids, -1).reshape(len(problem), -1)
    return episodes[np.unique(np.c_[problem, ids], axis=0, return_index=True)[1]]


def _all_actions(
    task: Enumerated, turn: int, legal: np.ndarray | None, alive: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every action of each live script, and which of those scripts it follows."""
    spec = task.spec
    never = np.zeros((1, spec.vocab_size), int)
    transitions = np.asarray(never if spec.stop is None else spec.stop.transitions)
    parent = np.arange(alive.sum())
    actions = np.full((len(parent), spec.max_action_tokens), -1)
    state = np.zeros(len(parent), int)
    for place in range(spec.max_action_tokens):
        going = np.flatnonzero(state != STOPPED)
        stopped = np.flatnonzero(state == STOPPED)
        allowed = np.broadcast_to(
            True if legal is None else legal[parent[going], place],
            (len(going), spec.vocab_size),
        )
        if (size := (~alive).sum() + len(stopped) + allowed.sum()) > MAX_EPISODES:
            raise _too_large(task, f"it has {size:,} episodes by turn {turn + 1}")
        which, token = np.nonzero(allowed)
        rows = np.concatenate([stopped, going[which]])
        parent, actions, state = parent[rows], actions[rows], state[rows]
        actions[len(stopped) :, place] = token
        state[len(stopped) :] = transitions[state[len(stopped) :], token]
    return parent, actions


def _play_scripts(
    play_chunk: Any, problem: np.ndarray, scripts: np.ndarray
) -> Trajectory:
    """Plays the scripts in chunks of one shape, so that the loop compiles once."""
    rows = np.arange(len(problem))
    chunks = np.pad(rows, (0, -len(rows) % _CHUNK)).reshape(-1, _CHUNK)
    parts = [play_chunk(problem[chunk], scripts[chunk]) for chunk in chunks]

    def join(*leaves: Any) -> Any:
        on_host = not jnp.issubdtype(leaves[0].dtype, jax.dtypes.prng_key)
        return (np if on_host else jnp).concatenate(leaves)[: len(rows)]

    return jax.tree.map(join, *parts)


def _play_chunk(task: Task, problem: jax.Array, scripts: jax.Array) -> Trajectory:
    keys = jax.random.split(jax.random.key(0), len(problem))  # The task ignores them.
    actions = Tokens(jnp.maximum(scripts, 0), (scripts >= 0).sum(-1))
    turns = jnp.full(len(problem), task.spec.max_turns)
    script = Script(actions, jnp.zeros(scripts.shape), turns, keys)
    return play_episodes(Silent(task), task, Start(problem, keys, keys), script)


def _too_large(task: Enumerated, reason: str) -> TooLarge:
    spec = task.spec
    places = spec.max_turns * spec.max_action_tokens
    digits = math.ceil(math.log10(task._prompts) + places * math.log10(spec.vocab_size))
    return TooLarge(
        f"{name_of(task)} is too large to enumerate: {reason}, and up to "
        f"1e{digits} in all, but the limit is {MAX_EPISODES:,} episodes; use a token "
        "task with fewer prompts, turns or legal actions"
    )
