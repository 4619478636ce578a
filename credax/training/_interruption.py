"""Saves a loop's state when time has passed, a signal has come, or an error ends it."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax

from credax._core.checks import InputError
from credax._core.processes import largest

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """Raised by a signal. As an interrupt, it passes a user's `except Exception`."""


class Guard:
    """A signal stops the work at once, unless the state is half changed.

    Several processes must save together, so they stop only between steps.

    Attributes:
        received: The signal's number, or 0.
    """

    def __init__(self, minutes: float):
        self.received, self._seconds = 0, 60 * minutes
        self._held, self._saved_at = False, time.monotonic()
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            heeded = (n for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN)
            self._earlier = {n: signal.signal(n, self._receive) for n in heeded}
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if isinstance(error, Stopped) and self.received == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM) from None

    def hold(self) -> None:
        """Marks the state as half changed, and so unfit to save, until `release`."""
        self._held = True

    def release(self) -> None:
        """A signal that has waited stops the work now."""
        self._held = False
        if self.received and jax.process_count() == 1:
            raise Stopped

    def is_due(self) -> bool:
        """Whether to save by the clock. Called between steps, where it may stop too."""
        waited = time.monotonic() - self._saved_at
        received, late = largest(self.received, waited >= self._seconds)
        if received:
            self.received = received
            raise Stopped
        return bool(late)

    def save(self, write: Callable[[], None]) -> None:
        self.hold()
        write()
        self._held, self._saved_at = False, time.monotonic()

    @contextlib.contextmanager
    def saving_at_the_end(self, write: Callable[[], None]) -> Iterator[None]:
        """Saves if the block raises, provided that all processes know of it."""
        try:
            yield
        except BaseException as error:
            shared = isinstance(error, InputError | Stopped) or jax.process_count() == 1
            if shared and not self._held:
                self.save(write)
            raise

    def _receive(self, number: int, frame: object) -> None:
        is_repeat, self.received = bool(self.received), number
        if is_repeat and number == signal.SIGINT:
            raise KeyboardInterrupt  # The user will not wait.
        if not (is_repeat or self._held or jax.process_count() > 1):
            raise Stopped
