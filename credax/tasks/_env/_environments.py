"""Makes, reuses, copies and closes environments, each on a thread of its own."""

import collections
import contextlib
import copy
import hashlib
import inspect
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from credax._core.checks import InputError
from credax._core.functions import Fault, Function, Worker, call_function
from credax.tasks._env._outcomes import Outcome, reset_outcome, step_outcome
from credax.tasks._episode import Episode
from credax.tasks._generators import Generators, ProcessGenerators, own_generators

_KEPT_COPIES = 4096  # Beyond those of the batch that is being played.


class _Live(NamedTuple):
    env: Any
    worker: Worker


class _Saved(NamedTuple):
    """An environment as a reset or a step left it. It is only ever copied again."""

    env: Any
    outcome: Outcome
    generators: Any
    lock: threading.Lock


class Environments:
    """One task's environments, which episodes take from several threads."""

    def __init__(
        self, make: Function, reuse: bool, copies: bool, timeout: float, at_once: int
    ):
        self._make, self._reuse, self._timeout = make, reuse, timeout
        self.calls = threading.Semaphore(at_once)
        self.may_copy, self.process_generators = copies, ProcessGenerators()
        self.can_copy: bool | None = None if copies else False
        self.saved = collections.OrderedDict[bytes, _Saved]()
        self.starting: dict[bytes, threading.Lock] = {}
        self._idle: list[_Live] = []

    @contextlib.contextmanager
    def session(self, episode: Episode, seed: int) -> Iterator["Session"]:
        with own_generators(seed) as generators:
            session = Session(self, episode, generators)
            try:
                yield session
            except InputError:  # It is never reused, and is not waited for.
                live, session.live = session.live, None
                self.close([live] if live else [], wait=False)
                raise
            finally:
                session.release()

    def worker(self) -> Worker:
        return Worker(self._timeout, "task_options.timeout")

    def take(self) -> _Live:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return _Live((worker := self.worker()).call(self._make), worker)

    def give_back(self, live: _Live) -> None:
        if self._reuse or getattr(live.env, "reusable", False):
            self._idle.append(live)
        else:
            self.close([live])

    def forget(self, keeping: int = _KEPT_COPIES) -> None:
        """Closes the oldest copies."""
        self.starting.clear()
        count, worker = len(self.saved) - keeping, self.worker()
        oldest = [self.saved.popitem(last=False)[1] for _ in range(count)]
        self.close(_Live(saved.env, worker) for saved in oldest)

    def close_all(self) -> None:
        idle, self._idle = self._idle, []
        with contextlib.ExitStack() as later:
            later.callback(self.forget, 0)
            self.close(idle)

    def close(self, environments: Iterable[_Live], *, wait: bool = True) -> None:
        """All are told to close before the first failure is raised."""
        closing = [
            (worker, worker.submit(lambda env=env: call_function(env.close)))  # type: ignore[misc]
            for env, worker in environments
            if hasattr(env, "close")
        ]
        for worker, closed in closing * wait:
            try:
                worker.result(closed, "close")
            except Fault as error:  # Playing the episode again would not mend it.
                raise InputError(str(error)) from error


class Session:
    """One episode's environment. Where a method forks, each state is copied.

    A fork then follows its episode's copies, and needs an environment only after them.
    """

    def __init__(self, pool: Environments, episode: Episode, generators: Generators):
        self._pool, self._episode, self._generators = pool, episode, generators
        self._name = hashlib.sha1(b"%d" % generators.seed + episode.reset_key.tobytes())
        self._saves = "fork" in episode.wants and not episode.is_fork
        self._followed: _Saved | None = None
        self._actions: list[str] = []
        self.live: _Live | None = None

    def reset(self) -> Outcome:
        pool, seed = self._pool, self._generators.seed
        if self._saves and pool.can_copy is None:
            pool.can_copy = _copier(self._environment().env) is not None
        self._saves &= bool(pool.can_copy)
        # A group starts from copies of one reset, so that a fork can too.
        lock = pool.starting.setdefault(self._name.digest(), threading.Lock())
        with lock if self._saves else contextlib.nullcontext():
            if outcome := self._follow():
                return outcome
            self._environment()
            self._generators.made = {}  # Whether it was just made, or is reused.
            return self._save(reset_outcome(self.call("reset", seed=seed)))

    def step(self, action: str) -> Outcome:
        self._name.update(self._episode.luck.tobytes() + ascii(action).encode())
        self._actions.append(action)
        return self._follow() or self._save(step_outcome(self.call("step", action)))

    def try_each(self, actions: Sequence[str]) -> tuple[list[Outcome], int]:
        """What each action would bring, and how many steps it took to learn that."""
        seed, generators = self._generators.seed, self._generators

        def on_a_copy(env: Any, action: str) -> Outcome:
            with own_generators(seed) as own:
                own.made, twin = generators.snapshot(), cast(Function, _copier(env))()
                outcome = step_outcome(call_function(twin.step, action))
            call_function(getattr(twin, "close", tuple))
            return outcome

        def from_the_seed(action: str) -> Outcome:
            with self._pool.session(self._episode, seed) as other:
                other.reset()
                for earlier in self._actions:
                    other.call("step", earlier)
                return step_outcome(other.call("step", action))

        if self._pool.may_copy and _copier(self._environment().env):
            return self.call(lambda env: [on_a_copy(env, x) for x in actions]), len(
                actions
            )
        return list(map(from_the_seed, actions)), len(actions) * (
            len(self._actions) + 1
        )

    def call(self, member: str | Function, *arguments: Any, **named: Any) -> Any:
        """A method of the environment, or a function that takes it first."""
        env, worker = self._environment()
        if callable(member):
            arguments = env, *arguments
        elif not callable(member := getattr(env, name := member, "")):
            raise InputError(f"make returned a {type(env).__name__}, without {name}")
        with self._calling():
            return worker.call(member, *arguments, **named)

    def release(self) -> None:
        if (live := self.live) is None:
            return
        self.live = None
        if self._followed:
            self._pool.close([live])
        else:
            self._pool.give_back(live)

    def _environment(self) -> _Live:
        if self.live is None and (saved := self._followed):
            worker = self._pool.worker()
            with saved.lock:
                self.live = _Live(_copy(saved.env, worker), worker)
            self._generators.made = copy.deepcopy(saved.generators)
        if self.live is None:
            with self._calling():
                self.live = self._pool.take()
        return self.live

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        matters = not self._actions or "fork" in self._episode.wants
        pool = self._pool
        with (
            pool.calls,
            pool.process_generators.call(self._generators, matters=matters),
        ):
            yield

    def _follow(self) -> Outcome | None:
        uses_copies = self._saves or self._episode.is_fork
        if not (uses_copies and (saved := self._pool.saved.get(self._name.digest()))):
            return None
        self.release()
        self._followed = saved
        return saved.outcome

    def _save(self, outcome: Outcome) -> Outcome:
        if self._saves:
            twin, drawn = _copy(*self._environment()), self._generators.snapshot()
            saved = _Saved(twin, outcome, drawn, threading.Lock())
            self._pool.saved[self._name.digest()] = saved
        return outcome


def _copy(env: Any, worker: Worker) -> Any:
    twin = worker.call(_copier(env) or tuple)
    if twin is env or not hasattr(twin, "step"):
        raise InputError(
            f"copying a {type(env).__name__} gave no new environment; set "
            "task_options.copies=false"
        )
    return twin


def _copier(env: Any) -> Function | None:
    """A deep copy comes first: the `copy` of a base class is often shallow."""
    if hasattr(type(env), "__deepcopy__"):
        return lambda: copy.deepcopy(env)
    for name in ("copy", "clone"):
        own = getattr(env, name) if hasattr(type(env), name) else None
        if inspect.ismethod(own) and not inspect.signature(own).parameters:
            return own
    return None
