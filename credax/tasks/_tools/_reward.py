"""Calls a user's reward function, and checks what it returns."""

import inspect
import math
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.functions import Function, call_function
from credax.tasks._tools._chat import Message


class Grade(NamedTuple):
    reward: float = 0.0
    success: float = 0.0


class Grader:
    def __init__(self, function: Function):
        self._function, signature = function, inspect.signature(function)
        self._reads_messages = "messages" in signature.parameters
        try:
            signature.bind("", {}, **self._extras([]))
        except TypeError as error:
            raise InputError(
                "the reward must take (answer, record), or (answer, record, "
                f"messages); it takes {signature}"
            ) from error

    def __call__(
        self, answer: str, record: dict[str, Any], messages: list[Message]
    ) -> Grade:
        about = f"on the prompt {record['prompt']!r:.80}"
        try:
            value = call_function(
                self._function, answer, record, **self._extras(messages)
            )
        except InputError as error:
            raise InputError(f"{error}, {about}") from error
        try:
            parts: Any = value if isinstance(value, dict) else {"reward": value}
            grade = Grade(
                float(parts["reward"]), float(parts.get("success", parts["reward"]))
            )
            if all(map(math.isfinite, grade)):
                return grade
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError(
            f"the reward returned {value!r:.60} {about}; it must be a finite number, "
            "or a dict of 'reward' and 'success'"
        )

    def _extras(self, messages: list[Message]) -> dict[str, Any]:
        return {"messages": messages} if self._reads_messages else {}
