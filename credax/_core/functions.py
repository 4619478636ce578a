"""Users' functions in a config. A stored config names them, and finds them again."""

import asyncio
import contextvars
import functools
import importlib
import inspect
import queue
import runpy
import sys
import threading
import traceback
import weakref
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from credax._core.checks import InputError

Function = Callable[..., Any]
T = TypeVar("T")

_IN_CONFIG = "task_options."
_NO_FILE = "<Python>"
_STARTING = threading.Lock()


class _Named(str):
    """A function's name, which is what JSON keeps, with the function behind it."""

    function: Function

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # A method's object may hold a connection, which cannot be copied.


def with_names(options: Any, file: Path | str = _NO_FILE) -> Any:
    """Names the functions among a task's options, which the config `file` gave.

    A name is `file.py:name` or `module:name` if the function is found under it. Others,
    such as methods and lambdas, go by their place: `file.py:task_options.tools[0]`.
    """

    def named(value: Any, place: str) -> Any:
        if type(value) in (list, tuple):
            return type(value)(named(x, f"{place}[{i}]") for i, x in enumerate(value))
        if not callable(value) or isinstance(value, _Named):
            return value
        name = _Named(_own_name(value) or f"{file}:{_IN_CONFIG}{place}")
        name.function = value
        return name

    if not isinstance(options, Mapping):
        return options
    return {option: named(value, option) for option, value in options.items()}


def _own_name(function: Function) -> str | None:
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    if isinstance(function, type):
        scope = getattr(sys.modules.get(function.__module__), "__dict__", {})
    if scope.get(name := getattr(function, "__name__", "")) is not function:
        return None
    module, file = scope.get("__name__"), scope.get("__file__", "")
    # Running the main program's file again would start its training again.
    importable = module == "__main__" or scope.get("__package__") or not file
    return f"{module if importable else Path(file).resolve()}:{name}"


def find_function(option: str, value: str | Function) -> Function:
    if callable(value):
        return value.function if isinstance(value, _Named) else value
    place, _, name = str(value).rpartition(":")
    if not place or place == _NO_FILE:
        raise InputError(
            f"{option} must be a function, module:name or file.py:name; got {value!r}"
        )
    try:
        found = (_in_config if name.startswith(_IN_CONFIG) else _names_in)(place)
    except Exception as error:  # The user's file may raise anything.
        raise InputError(f"cannot load {option} {value!r}: {error}") from error
    if not callable(found.get(name)):
        raise InputError(
            f"{place} has no function {name}; set {option} to file.py:name"
        )
    return found[name]


@functools.cache
def _names_in(place: str) -> dict[str, Any]:
    if not place.endswith(".py"):
        return vars(importlib.import_module(place))
    file = Path(place).expanduser().absolute()
    sys.path.append(str(file.parent))
    return runpy.run_path(str(file))


@functools.cache
def _in_config(file: str) -> dict[str, Any]:
    """Read once, so that the methods of one object still share it."""
    places = {}
    for option, value in _names_in(file)["get_config"]()["task_options"].items():
        places[_IN_CONFIG + option] = value
        for index, item in enumerate(value if type(value) in (list, tuple) else ()):
            places[f"{_IN_CONFIG}{option}[{index}]"] = item
    return places


def call_function(function: Function, *arguments: Any, **named: Any) -> Any:
    """Turns an exception into one line, which says where it was raised."""
    try:
        return finished(function(*arguments, **named))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise Fault(
            f"{frame.name} ({frame.filename}, line {frame.lineno}) raised "
            f"{type(error).__name__}: {error}"
        ) from error


class Fault(InputError):
    """A user's code raised or hung, which another try might not."""


class Worker:
    """A thread for a user's code, so that a call of it can time out.

    It also serves objects that stay on one thread, such as a database's connection.
    """

    def __init__(self, timeout: float, option: str):
        self._timeout, self._option = timeout, option
        self._calls = queue.SimpleQueue[Any]()
        # A thread cannot be killed. As a daemon, one that hangs lets Python exit.
        threading.Thread(target=_serve, args=[self._calls], daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Queues the call after any that is still under way."""
        future = Future[T]()
        self._calls.put((contextvars.copy_context(), call, future))
        return future

    def result(
        self, future: Future[T], name: str, progress: Callable[[], Any] = tuple
    ) -> T:
        """Waits for the result, for as long as `progress` keeps changing."""
        while True:
            before = progress()
            try:
                future.exception(self._timeout)
            except TimeoutError:
                if progress() == before:
                    late = f"{name} took over {self._timeout:g} seconds"
                    raise Fault(f"{late}; see {self._option}") from None
            else:
                return future.result()

    def call(self, function: Function, /, *arguments: Any, **named: Any) -> Any:
        """Runs `call_function` on the worker's thread."""
        future = self.submit(lambda: call_function(function, *arguments, **named))
        name = getattr(function, "__name__", type(function).__name__)
        return self.result(future, name)


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    for context, call, future in iter(calls.get, None):
        try:
            future.set_result(context.run(call))
        except BaseException as error:
            future.set_exception(error)
        del context, call, future  # They may hold the worker, which could never end.


def call_in_time(
    timeout: float, option: str, function: Function, /, *arguments: Any, **named: Any
) -> Any:
    """Runs `call_function` within `timeout` seconds, which `option` names."""
    return Worker(timeout, option).call(function, *arguments, **named)


def finished(value: Any, timeout: float | None = None) -> Any:
    """Waits for what an `async` function returned, and passes other values on."""

    async def wait(pending: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(timeout):
                return await pending
        except SystemExit as error:  # It would end the loop that all calls share.
            raise RuntimeError(f"exit {error}") from error

    if not inspect.isawaitable(value):
        return value
    with _STARTING:
        loop = _shared_loop()
    return asyncio.run_coroutine_threadsafe(wait(value), loop).result()


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """One for all calls: an async client is bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    # The default has a few threads, for which episodes would wait in `to_thread`.
    loop.set_default_executor(ThreadPoolExecutor(1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
