"""Keeps an environment alive for each episode of a batch, and calls them at once."""

import concurrent.futures
import dataclasses
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from credax._core.checks import InputError
from credax._core.functions import Function, call_function
from credax.tasks._env import _live
from credax.tasks._env._live import Outcome

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Session:
    """`outcomes` holds that of `reset`, and then one for each of the `actions`."""

    seed: int
    actions: list[str] = dataclasses.field(default_factory=list)
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    env: Any = None
    generators: Any = None  # The global ones, as this episode left them.


class Sessions:
    """Calls run in threads, until one draws from a global random generator.

    From then on they take turns, and each episode has its own state of the generators.
    """

    def __init__(self, make: Function, reuse: bool, timeout: float, concurrency: int):
        self._make, self._reuse = make, reuse
        self._timeout, self._concurrency = timeout, concurrency
        self._idle: list[Any] = []
        self._open: set[Session] = set()
        self._take_turns = False

    def advance(self, sessions: Sequence[Session]) -> None:
        """Brings each up to date with its actions."""
        self._open.update(sessions)
        known, before = [list(x.outcomes) for x in sessions], _generators()
        if not self._take_turns:
            self._each(self._catch_up, sessions, self._concurrency)
            if _alike(before, _generators()):
                return
            # The threads drew from one generator in any order, so that is done again.
            self._take_turns = True
            self.finish(sessions)
            self._open.update(sessions)
            for session in sessions:
                session.outcomes.clear()
        try:
            self._each(self._catch_up_alone, sessions, 1)
        finally:
            _restore(before)
        for session, outcomes in zip(sessions, known, strict=True):
            if any(
                a.text != b.text
                for a, b in zip(outcomes, session.outcomes, strict=False)
            ):
                raise InputError(
                    "the environment draws from a global random generator, and does "
                    "not repeat itself from its seed; give it a generator of its own"
                )

    def finish(self, sessions: Sequence[Session] | None = None) -> None:
        """By default all that are open."""
        done = []
        for session in list(self._open) if sessions is None else sessions:
            self._open.discard(session)
            env, session.env = session.env, None
            if env is not None:
                reusable = self._reuse or getattr(env, "reusable", False)
                (self._idle if reusable else done).append(env)
        self._each(_live.close, done, self._concurrency)

    def close(self) -> None:
        self.finish()
        idle, self._idle = self._idle, []
        self._each(_live.close, idle, self._concurrency)

    def _catch_up(self, session: Session) -> None:
        # An environment that fails or hangs is not handed back, so it is never reused.
        env, session.env = session.env, None
        if env is None:
            env = self._spare()
        try:
            if not session.outcomes:
                if self._take_turns:
                    random.seed(session.seed)
                    np.random.seed(session.seed)
                session.outcomes.append(_live.reset(env, session.seed))
            for action in session.actions[len(session.outcomes) - 1 :]:
                session.outcomes.append(_live.step(env, action))
        except InputError:
            _live.close(env)
            raise
        session.env = env

    def _catch_up_alone(self, session: Session) -> None:
        if session.generators:
            _restore(session.generators)
        self._catch_up(session)
        session.generators = _generators()

    def _spare(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return call_function(self._make)

    def _each(
        self, call: Callable[[T], None], items: Sequence[T], at_once: int
    ) -> None:
        failures: list[BaseException] = []

        def attempt(item: T) -> None:
            try:
                call(item)
            except BaseException as error:
                failures.append(error)

        def in_time(item: T) -> None:
            if failures:
                return
            # A thread cannot be killed. As a daemon, one that hangs lets Python exit.
            thread = threading.Thread(target=attempt, args=[item], daemon=True)
            thread.start()
            thread.join(self._timeout)
            if thread.is_alive():
                late = f"the environment took over {self._timeout:g} seconds"
                failures.append(InputError(f"{late}; see task_options.timeout"))

        with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
            list(pool.map(in_time, items))
        if failures:
            raise failures[0]


def _generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _restore(generators: tuple[Any, Any]) -> None:
    random.setstate(generators[0])
    np.random.set_state(generators[1])


def _alike(first: tuple[Any, Any], second: tuple[Any, Any]) -> bool:
    return first[0] == second[0] and all(map(np.array_equal, first[1], second[1]))
