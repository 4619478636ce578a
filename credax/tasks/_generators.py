"""Gives each episode its own copy of Python's and NumPy's global random generators.

Episodes run at once, so with one shared generator a group could not start alike, nor a
fork repeat its episode. Outside an episode the functions do what they always did.
"""

import contextlib
import contextvars
import copy
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from credax._core.checks import InputError

_KINDS = {random: random.Random, np.random: np.random.RandomState}
_PROCESS: Any = random.random.__self__, np.random.rand.__self__  # type: ignore[attr-defined]


class Generators:
    """An episode's random generators, each made when it is first used."""

    def __init__(self, seed: int):
        self.seed, self.made = seed, dict[type, Any]()

    def snapshot(self) -> dict[type, Any]:
        return copy.deepcopy(self.made)


_OWN = contextvars.ContextVar[Generators | None]("generators", default=None)


class _Redirected:
    """Stands in for a function such as `random.choice`."""

    def __init__(self, original: Callable[..., Any], kind: type, name: str):
        self._original, self._kind, self._name = original, kind, name

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if (own := _OWN.get()) is None:
            return self._original(*arguments, **named)
        if self._kind not in own.made:
            own.made[self._kind] = self._kind(own.seed)
        return getattr(own.made[self._kind], self._name)(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)


_REDIRECTED = {
    id(original): _Redirected(original, kind, name)
    for module, kind in _KINDS.items()
    for name in module.__all__
    if hasattr(kind, name) and (original := getattr(module, name))
}


def redirect_generators(code: Callable[..., Any]) -> None:
    """Wherever their functions were imported: in a module, or the file of `code`."""
    code = getattr(code, "func", code)  # Of a partial.
    scopes = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    scopes.append(getattr(getattr(code, "reset", code), "__globals__", {}))
    for scope in scopes:
        for name, value in list(scope.items()):
            if id(value) in _REDIRECTED:
                scope[name] = _REDIRECTED[id(value)]


@contextlib.contextmanager
def own_generators(seed: int) -> Iterator[Generators]:
    """Gives this thread, and its calls on a `Worker`, their own generators."""
    token = _OWN.set(generators := Generators(seed))
    try:
        yield generators
    finally:
        _OWN.reset(token)


class StartAgain(InputError):
    """An episode drew from the process's own generators while others did too."""


class ProcessGenerators:
    """Guards the process's generators, which code such as SciPy's uses directly.

    Once a call is seen to, calls take turns, each with its episode's state of those.
    """

    def __init__(self) -> None:
        self._are_used, self._free_calls = False, 0
        self._turn = threading.Condition()

    @contextlib.contextmanager
    def call(self, own: Generators, *, matters: bool) -> Iterator[None]:
        """A draw `matters` in an episode's start, and where a fork must repeat it."""
        with self._turn:
            if self._are_used:
                self._turn.wait_for(lambda: not self._free_calls)
                outside = _states(*_PROCESS)
                seeded = (kind(own.seed) for kind in _KINDS.values())
                _restore(own.made.get(object) or _states(*seeded))
                try:
                    yield
                finally:
                    own.made[object] = _states(*_PROCESS)
                    _restore(outside)
                return
            self._free_calls += 1
        before = matters and pickle.dumps(_states(*_PROCESS))
        try:
            yield
        finally:
            with self._turn:
                self._free_calls -= 1
                has_drawn = matters and before != pickle.dumps(_states(*_PROCESS))
                self._are_used |= has_drawn
                self._turn.notify_all()
        if has_drawn:
            raise StartAgain("the environment draws from a global random generator")


def _states(python: Any, numpy: Any) -> tuple[Any, Any]:
    return python.getstate(), numpy.get_state()


def _restore(states: tuple[Any, Any]) -> None:
    _PROCESS[0].setstate(states[0])
    _PROCESS[1].set_state(states[1])
