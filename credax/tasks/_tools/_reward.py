"""Calls a user's reward function, and checks what it returns."""

import contextlib
import inspect
import math
from typing import Any, NamedTuple, Self

from credax._core.checks import InputError
from credax._core.functions import Function, call_in_time
from credax.tasks._chat._messages import Message


class Grade(NamedTuple):
    reward: float = 0.0
    success: float = 0.0

    @classmethod
    def of(cls, value: Any, source: str, about: str) -> Self:
        """Reads what a user's function returned. The rest is for error messages."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            parts: Any = value if isinstance(value, dict) else {"reward": value}
            success = parts.get("success")
            grade = cls(
                float(parts["reward"]),
                float(parts["reward"] if success is None else success),
            )
            if all(map(math.isfinite, grade)):
                return grade
        raise InputError(
            f"{source} returned {value!r:.60} {about}; it must be a finite number, "
            "or a dict of 'reward' and 'success'"
        )


class Grader:
    def __init__(self, function: Function, timeout: float):
        self._function, signature = function, inspect.signature(function)
        self._limit = timeout, "task_options.reward_timeout"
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
            value = call_in_time(
                *self._limit, self._function, answer, record, **self._extras(messages)
            )
        except InputError as error:
            raise InputError(f"{error}, {about}") from error
        return Grade.of(value, "the reward", about)

    def _extras(self, messages: list[Message]) -> dict[str, Any]:
        return {"messages": messages} if self._reads_messages else {}
