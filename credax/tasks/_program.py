"""On the host an episode is a program. This maps between programs and steps."""

import abc
import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from credax._core.checks import InputError
from credax.models import Choices
from credax.tasks._episode import Action, Asked, Episode, NoRoom
from credax.tasks._generators import StartAgain
from credax.tasks._task import Step, Task
from credax.tasks._text import TextTask
from credax.trajectory import Tokens, is_listed

_CAPACITY = 2**16

T = TypeVar("T")


class Recording:
    """The results of the most recently used requests. Threads may share it."""

    def __init__(self) -> None:
        self._results = collections.OrderedDict[Hashable, Any]()
        self._lock = threading.Lock()

    def get(
        self, requests: Sequence[Hashable], fetch: Callable[[list[Any]], Iterable[T]]
    ) -> list[T]:
        """Fetches the new requests together, each once."""
        with self._lock:
            found = {r: self._results[r] for r in requests if r in self._results}
        if new := [r for r in dict.fromkeys(requests) if r not in found]:
            found.update(zip(new, fetch(new), strict=True))
        with self._lock:
            for request, result in found.items():
                # Another thread may have fetched it meanwhile, and its result stands.
                found[request] = self._results.setdefault(request, result)
                self._results.move_to_end(request)
            while len(self._results) > _CAPACITY:
                self._results.popitem(last=False)
        return [found[request] for request in requests]


class Position(NamedTuple):
    """The state of a program that is stepped: all that brings it to its next call."""

    problem: int
    key: Any
    actions: tuple[Action, ...] = ()


class Playable(abc.ABC):
    """What the rollout loop on the host runs."""

    @abc.abstractmethod
    def _play(self, episode: Episode) -> bool:
        """Plays an episode, on a thread of its own. False if it was cut short."""

    @property
    @abc.abstractmethod
    def _room(self) -> int:
        """The most tokens in a context."""

    @property
    def _retries(self) -> int:
        """How often an episode starts again after a `Fault`."""
        return 0

    @property
    def _at_once(self) -> int | None:
        """The most episodes that may run at one time."""
        return None

    @property
    def _has_own_pace(self) -> bool:
        """Whether its episodes run a user's code at once, which may be slow in some."""
        return False

    def _before_batch(self, *, forks: bool) -> None:  # noqa: B027
        """Is called before a batch is played: of fresh episodes, or of `forks`."""

    def _after_batch(self) -> None:  # noqa: B027
        """Is called after all of a batch's episodes have ended."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Program(TextTask, Playable):
    """A task whose episode is one function, which calls the policy when it needs to.

    Its `reset` and `step` are for inspection: each runs the function from its start.
    """

    def __init_subclass__(cls) -> None:
        if unused := sorted({"reset", "step", "demonstrate"} & vars(cls).keys()):
            raise TypeError(
                f"training would not call {cls.__name__}.{unused[0]}, since its base "
                "plays whole episodes; derive from TextTask, or use the agent task"
            )

    @property
    def _room(self) -> int:
        """The model's own limit: here `spec.max_length` is only an estimate."""
        return getattr(self.tokenizer, "max_positions", 2**20)

    @functools.cached_property
    def _fact_shapes(self) -> dict[str, tuple[int, ...]]:
        """Learnt from a turn with an empty action."""
        key = jax.random.key(0)
        info = self.step(key, Position(0, key), Tokens.of([])).info
        return {name: np.shape(value) for name, value in info.items()}

    @functools.cached_property
    def _recording(self) -> Recording:
        return Recording()

    def _as_text(self, action: list[int]) -> str:
        """A reply for a person to read, without the token that ends it."""
        return self._format.as_text(action).strip()

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        return self._run_to(Position(int(problem), key))

    def step(self, key: jax.Array, state: Position, action: Tokens) -> Step:
        ids, luck = action.tolist(), np.asarray(jax.random.key_data(key))
        actions = (*state.actions, Action(ids, [0.0] * len(ids), luck))
        return self._run_to(state._replace(actions=actions))

    def _run_to(self, position: Position) -> Step:
        episode, done = _Stepped(self, position), False
        try:
            with contextlib.suppress(_Paused, NoRoom):
                done = self._play(episode)
        except StartAgain:
            return self._run_to(position)
        told = episode.contexts
        new = [x.ids[known:] for x, known in zip(told, episode.known, strict=False)]
        new += [context.ids for context in told[len(new) :]]
        rows = [Tokens.of(ids, max(map(len, new))) for ids in new]
        last = episode.turns[-1] if episode.turns else None
        return Step(
            state=position,
            observation=Tokens(*map(np.stack, zip(*rows, strict=True)))
            if len(rows) > 1
            else rows[0],
            context=episode.acting,
            reward=last.reward if last else 0.0,
            done=done,
            info=last.info if last else {},
            legal=episode.choices and episode.choices.table,
        )


class _Paused(BaseException):
    """The given actions have run out."""


class _Stepped(Episode):
    def __init__(self, task: Program, position: Position):
        key = np.asarray(jax.random.key_data(position.key))
        super().__init__(task.spec, task._room, position.problem, key)
        self._actions, self.acting, self.choices = position.actions, 0, None
        self.known: list[int] = []  # Each context's length after the last action.

    def act(self, context: int, **call: Any) -> list[int]:
        self.acting, self.choices = context, call.get("legal")
        ids = super().act(context, **call)
        self.known, self.choices = [len(x.ids) for x in self.contexts], None
        return ids

    def _answer(self, asked: Asked) -> Action:
        if len(self.turns) == len(self._actions):
            raise _Paused
        return self._actions[len(self.turns)]


def as_program(task: Task) -> Playable:
    return task if isinstance(task, Program) else _Stepping(task)


class _Stepping(Playable):
    """The program that steps any other task."""

    def __init__(self, task: Task):
        self._task = task

    @property
    def _room(self) -> int:
        return self._task.spec.max_length

    def _play(self, episode: Episode) -> bool:
        spec, call = episode.spec, self._task._call_on_host
        step = call("reset", _key(episode.reset_key), np.int32(episode.problem))
        self._tell(episode, step)
        for _ in range(spec.max_turns):
            if not episode.contexts[context := int(step.context)].ids:
                break
            legal: Any = None if step.legal is None else np.asarray(step.legal)
            ids = episode.act(
                context,
                legal=Choices(legal[legal[:, 0] >= 0]) if is_listed(legal) else legal,
                demonstration=functools.partial(self._demonstrate, step.state),
            )
            action = Tokens.of(ids, spec.max_action_tokens)
            step = call("step", _key(episode.luck), step.state, action)
            facts = {name: np.array(x) for name, x in step.info.items()}
            episode.report(float(step.reward), facts)
            self._tell(episode, step)
            if step.done:
                return True
        return False

    def _demonstrate(self, state: Any, key: np.ndarray) -> list[int]:
        return self._task._call_on_host("demonstrate", _key(key), state).tolist()

    def _tell(self, episode: Episode, step: Step) -> None:
        ids, length = np.atleast_2d(step.observation[0]), np.ravel(step.observation[1])
        if ids.ndim != 2 or not len(ids) == len(length) == len(episode.contexts):
            raise InputError(
                f"an observation needs a row and a length for each of the task's "
                f"{len(episode.contexts)} contexts; got ids of shape {ids.shape}"
            )
        rows = [Tokens(*row).tolist() for row in zip(ids, length, strict=True)]
        for context, row in enumerate(rows):
            episode.tell(context, row)
        if not self._task.jittable:
            episode.show(" | ".join(self._task.decode(row) for row in rows if row))


def _key(data: Any) -> jax.Array:
    return jax.random.wrap_key_data(data)
