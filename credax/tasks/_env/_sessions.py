"""Keeps an environment alive for each episode of a batch, and calls them at once."""

import concurrent.futures
import dataclasses
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax._core.functions import Function
from credax.tasks._env._live import Live, Outcome


@dataclasses.dataclass(eq=False)
class Session:
    """`outcomes` holds that of `reset`, and then one for each of the `actions`."""

    seed: int
    actions: list[str] = dataclasses.field(default_factory=list)
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    live: Live | None = None
    generators: Any = None  # The global ones, as this episode left them.


class Sessions:
    """Calls run in threads, until one draws from a global random generator.

    From then on they take turns, and each episode has its own state of the generators.
    """

    def __init__(self, make: Function, reuse: bool, timeout: float, concurrency: int):
        self._make, self._reuse = make, reuse
        self._timeout, self._concurrency = timeout, concurrency
        self._idle: list[Live] = []
        self._open: set[Session] = set()
        self._take_turns = False

    def advance(self, sessions: Sequence[Session]) -> None:
        """Brings each up to date with its actions."""
        self._open.update(sessions)
        known, before = [list(x.outcomes) for x in sessions], _generators()
        if not self._take_turns:
            self._catch_up_together(sessions)
            if _alike(before, _generators()):
                return
            # The threads drew from one generator in any order, so that is done again.
            self._take_turns = True
            self.finish(sessions)
            self._open.update(sessions)
            for session in sessions:
                session.outcomes.clear()
        try:
            for session in sessions:
                self._catch_up_alone(session)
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
        done: list[Live] = []
        for session in list(self._open) if sessions is None else sessions:
            self._open.discard(session)
            live, session.live = session.live, None
            if live:
                reusable = self._reuse or getattr(live.env, "reusable", False)
                (self._idle if reusable else done).append(live)
        _close(done)

    def close(self) -> None:
        try:
            self.finish()
        finally:
            idle, self._idle = self._idle, []
            _close(idle)

    def _catch_up(self, session: Session) -> None:
        live, session.live = session.live or self._spare(), None
        try:
            if live.env is None:
                self._seed(session)
                live.make(self._make)
            if not session.outcomes:
                self._seed(session)
                session.outcomes.append(live.reset(session.seed))
            for action in session.actions[len(session.outcomes) - 1 :]:
                session.outcomes.append(live.step(action))
        except BaseException:  # It is never reused, and is not waited for.
            live.close()
            raise
        session.live = live

    def _catch_up_together(self, sessions: Sequence[Session]) -> None:
        with concurrent.futures.ThreadPoolExecutor(self._concurrency) as pool:
            list(pool.map(self._catch_up, sessions))

    def _catch_up_alone(self, session: Session) -> None:
        if session.generators:
            _restore(session.generators)
        self._catch_up(session)
        session.generators = _generators()

    def _seed(self, session: Session) -> None:
        if self._take_turns:
            random.seed(session.seed)
            np.random.seed(session.seed)

    def _spare(self) -> Live:
        try:
            return self._idle.pop()
        except IndexError:
            return Live(self._timeout)


def _close(environments: list[Live]) -> None:
    """All are told to close before the first failure is raised."""
    for live, closed in [(live, live.close()) for live in environments]:
        live.result(closed)


def _generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _restore(generators: tuple[Any, Any]) -> None:
    random.setstate(generators[0])
    np.random.set_state(generators[1])


def _alike(first: tuple[Any, Any], second: tuple[Any, Any]) -> bool:
    return first[0] == second[0] and all(map(np.array_equal, first[1], second[1]))
