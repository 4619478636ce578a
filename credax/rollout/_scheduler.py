"""Runs programs on threads, each at its own pace, and gathers what they wait for."""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

_POLL = 0.02  # Seconds.
_IDLE_SHARE = 0.1  # Of a core. A process that uses less is waiting for the world.
_IDLE_POLLS, _BUSY_POLLS = 2, 100


class Cancelled(BaseException):
    """Ends a program, since its batch has failed."""


class _Waiting(NamedTuple):
    function: Callable[[list[Any]], Any] | None
    item: Any
    result: Future[Any]


class Scheduler:
    """A batch holds every program that is quick, so that a run repeats itself exactly.


    Args:
        run: Runs a program to its end, given its number.
        numbers: Those to run.
        at_once: How many run at one time.
        hurries: Whether a batch leaves without the programs that are waiting for
            something slow. They join a later one.
    """

    def __init__(
        self,
        run: Callable[[int], None],
        numbers: Iterable[int],
        at_once: int,
        *,
        hurries: bool,
    ):
        self._run, self._unstarted = run, collections.deque(numbers)
        self._at_once, self._threads = at_once, dict[int, threading.Thread]()
        self._news = queue.SimpleQueue[tuple[int, _Waiting | BaseException | None]]()
        self._waiting: dict[int, _Waiting] = {}
        self._awaited: set[int] = set()
        self._is_closed, self._hurries = False, hurries

    def wait(
        self, number: int, item: Any, function: Callable[[list[Any]], Any] | None = None
    ) -> Any:
        """Blocks a program until its `answer`, or its result of `function`, comes."""
        self._news.put((number, _Waiting(function, item, result := Future[Any]())))
        if self._is_closed:
            raise Cancelled
        return result.result()

    def pending(self) -> dict[int, Any]:
        """The items that need an answer, by program; none once all have ended."""
        while True:
            self._gather()
            shared = collections.defaultdict[Any, list[int]](list)
            for number, waiting in sorted(self._waiting.items()):
                shared[waiting.function].append(number)
            asking = shared.pop(None, [])
            if not shared:
                return {number: self._waiting[number].item for number in asking}
            for function, numbers in shared.items():
                calls = [self._release(number) for number in numbers]
                threading.Thread(
                    target=_share, args=[function, calls], daemon=True
                ).start()

    def answer(self, answers: dict[int, Any]) -> None:
        for number, answer in answers.items():
            self._release(number).result.set_result(answer)

    def close(self) -> None:
        """Ends the programs that still run, and gives them a moment to clean up."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                number, news = self._news.get_nowait()
                if isinstance(news, _Waiting):
                    self._waiting[number] = news
        for waiting in self._waiting.values():
            waiting.result.set_exception(Cancelled())
        deadline = time.monotonic() + 1
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _gather(self) -> None:
        idle = polls = 0
        while True:
            while self._unstarted and len(self._threads) < self._at_once:
                self._start(self._unstarted.popleft())
            is_late = self._hurries and (idle >= _IDLE_POLLS or polls >= _BUSY_POLLS)
            is_ready = self._waiting and (is_late or not self._awaited)
            if not self._threads or (is_ready and self._news.empty()):
                return self._awaited.clear()
            used = time.process_time()
            try:
                number, news = self._news.get(timeout=_POLL)
            except queue.Empty:
                is_idle = time.process_time() - used < _IDLE_SHARE * _POLL
                idle, polls = (idle + 1) * is_idle, polls + 1
                continue
            idle = polls = 0
            self._awaited.discard(number)
            if isinstance(news, _Waiting):
                self._waiting[number] = news
                continue
            del self._threads[number]
            if news is not None:
                raise news

    def _start(self, number: int) -> None:
        def run() -> None:
            try:
                self._run(number)
            except BaseException as error:
                self._news.put((number, error))
            else:
                self._news.put((number, None))

        self._awaited.add(number)
        (thread := threading.Thread(target=run, daemon=True)).start()
        self._threads[number] = thread

    def _release(self, number: int) -> _Waiting:
        self._awaited.add(number)
        return self._waiting.pop(number)


def _share(function: Callable[[list[Any]], Any], calls: list[_Waiting]) -> None:
    try:
        results = function([call.item for call in calls])
    except BaseException as error:
        for call in calls:
            call.result.set_exception(error)
    else:
        for call, result in zip(calls, results, strict=True):
            call.result.set_result(result)
