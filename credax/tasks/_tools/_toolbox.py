"""Describes plain functions to a model, and runs its calls of them."""

import concurrent.futures
import functools
import inspect
import json
import threading
import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

import pydantic
import pydantic.json_schema

from credax._core.checks import InputError
from credax._core.functions import Function, finished
from credax.tasks._tools._calls import Call


class Result(NamedTuple):
    text: str
    failed: bool = False
    broke: bool = False  # The call was well made, and the function raised or hung.

    @classmethod
    def error(cls, reason: str, *, broke: bool = False) -> "Result":
        return cls(f"Error: {reason}", True, broke)


class Toolbox:
    """Checks a call's arguments, and turns whatever goes wrong into its result.

    Attributes:
        schemas: The functions, in the form that chat templates take as `tools`.
    """

    def __init__(
        self,
        functions: Sequence[Function],
        timeout: float,
        concurrency: int,
        max_failures: int,
    ):
        self._max_failures, self._failures = max_failures, 0
        self._timeout, self._concurrency = timeout, concurrency
        self._tools: dict[str, _Tool] = {}
        for tool in map(_Tool, functions):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InputError(f"two tools are named {tool.name}")
        self.schemas = [tool.schema for tool in self._tools.values()]

    def run(self, calls: list[Call]) -> list[Result]:
        with concurrent.futures.ThreadPoolExecutor(self._concurrency) as pool:
            results = list(pool.map(self._run_in_time, calls))
        self._watch(results)
        return results

    def _watch(self, results: list[Result]) -> None:
        """Episodes in which no tool works would teach the policy to use none."""
        broken = [result for result in results if result.broke]
        works = not all(result.failed for result in results)
        self._failures = 0 if works else self._failures + len(broken)
        if (failures := self._failures) >= self._max_failures:
            self._failures = 0
            raise InputError(
                f"the last {failures} calls of tools all failed, lately with "
                f"{broken[-1].text!r:.200}; if that is the policy's doing, raise "
                "task_options.max_failures"
            )

    def _run_in_time(self, call: Call) -> Result:
        if (tool := self._tools.get(call.name)) is None:
            names = ", ".join(self._tools)
            return Result.error(f"there is no function {call.name!r}, only {names}")
        results: list[Result] = []
        # A thread cannot be killed. As a daemon, one that hangs lets the program end.
        thread = threading.Thread(
            target=lambda: results.append(tool(call.arguments, self._timeout)),
            daemon=True,
        )
        thread.start()
        thread.join(self._timeout)
        late = Result.error(
            f"{call.name} took over {self._timeout:g} seconds", broke=True
        )
        return results[0] if results else late


class _Tool:
    def __init__(self, function: Function):
        self._function = function
        if not (name := getattr(function, "__name__", "")).isidentifier():
            raise InputError(f"a tool must be a function with a name, not {function!r}")
        self.name = name
        try:
            self._binder = pydantic.TypeAdapter(_binder(function))
            parameters = self._binder.json_schema(schema_generator=_WithoutTitles)
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"cannot describe the tool {name}: {reason}") from error
        if parameters["type"] != "object":
            raise InputError(f"the tool {name} must take all its arguments by name")
        self.schema = _schema(function, parameters)

    def __call__(self, arguments: dict[str, Any], timeout: float) -> Result:
        try:
            checked = self._binder.validate_python(arguments)
        except pydantic.ValidationError as error:
            faults = (
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()
            )
            return Result.error(f"bad arguments: {'; '.join(faults)}")
        try:
            # An async call is cancelled, just after its time-out has been reported.
            value = finished(self._function(**checked), timeout + 1)
            if isinstance(value, dict | list):
                value = json.dumps(value, ensure_ascii=False, default=str)
            return Result(str(value))
        except BaseException as error:  # Even `sys.exit` only ends the call.
            return Result.error(f"{type(error).__name__}: {error}", broke=True)


def _binder(function: Function) -> Any:
    """Has the function's signature, but returns its arguments instead of running."""
    binder = functools.wraps(function)(lambda **arguments: arguments)
    # pydantic could not resolve those of a config file, which is no imported module.
    binder.__annotations__ = typing.get_type_hints(function, include_extras=True)
    return binder


class _WithoutTitles(pydantic.json_schema.GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _schema(function: Function, parameters: dict[str, Any]) -> dict[str, Any]:
    from transformers.utils.chat_template_utils import parse_google_format_docstring

    summary, notes, _ = parse_google_format_docstring(inspect.getdoc(function) or "")
    described = {
        name: schema | ({"description": notes[name]} if notes and name in notes else {})
        for name, schema in parameters.get("properties", {}).items()
    }
    rest = {k: parameters[k] for k in ("required", "$defs") if k in parameters}
    return {
        "type": "function",
        "function": {
            "name": function.__name__,
            "description": summary or "",
            "parameters": {"type": "object", "properties": described, **rest},
        },
    }
