"""Finds a record's fields, under their usual names or those that the user gives."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from credax._options import InputError, check_choice
from credax.tasks._records import as_text

USUAL = {
    "messages": "messages conversations conversation traj trajectory history "
    "chat_history trace.messages",
    "rollout": "solution_string gen_text_store rollout response output completion",
    "prompt": "question prompt problem query task.prompt input",
    "gold": "golden_answers ground_truth.target reward_model.ground_truth.target "
    "reward_model.ground_truth ground_truth gold gold_answer answer",
    "answer": "answer_text extracted_answer pred_ans prediction final_answer",
    "reward": "reward score.score score final_label is_correct is_corrected success "
    "gpt4o_output",
    "task": "task_id task.id query_index question_ID question_id",
    "id": "id _id episode_id run_id",
    # Of a message.
    "agent": "role from speaker sender agent type",
    "content": "content value parts text message",
}
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_PRINTED_ARRAY = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class Fields:
    """`named` maps some of `USUAL` to a dotted path, which replaces the usual ones."""

    def __init__(self, named: Mapping[str, str]):
        for name in named:
            check_choice("field", name, USUAL)
        self.named, self._found = dict(named), set[str]()

    def paths(self, name: str) -> list[str]:
        return [self.named[name]] if name in self.named else USUAL[name].split()

    def find(self, record: Any, name: str) -> Any:
        """The first that is neither null nor empty; None if there is none."""
        for path in self.paths(name):
            if (value := _follow(record, path)) not in (None, "", [], {}):
                self._found.add(name)
                return value
        return None

    def check_found(self) -> None:
        """After reading: a path that no record had is probably mistyped."""
        for name in sorted(self.named.keys() - self._found):
            raise InputError(
                f"no record has {self.named[name]!r}, the field for {name}"
            )

    def text(self, record: Any, name: str) -> str:
        value = self.find(record, name)
        is_text = type(value) in (str, int, float) and str(value).strip()
        return as_text(value, name).strip() if is_text and value == value else ""

    def gold(self, record: Any) -> tuple[str, ...]:
        value = self.find(record, "gold")
        if isinstance(value, str) and _PRINTED_ARRAY.fullmatch(value.strip()):
            # NumPy prints no commas, and Python would join such strings into one.
            value = parsed(value)
            if isinstance(value, str):
                value = [a or b for a, b in _QUOTED.findall(value)]
        listed = value if isinstance(value, list) else [value]
        texts = (str(x).lower() if isinstance(x, bool) else x for x in listed)
        return tuple(filter(None, (_PLAIN.text({"gold": x}, "gold") for x in texts)))

    def reward(self, record: Any) -> float | None:
        value = self.find(record, "reward")
        try:
            number = float(_TRUTHS.get(str(value).strip().lower(), value))
        except (TypeError, ValueError, OverflowError):
            if value is None or "reward" not in self.named:
                return None
            raise InputError(
                f"the reward must be a number, got {value!r:.40}"
            ) from None
        return number if math.isfinite(number) else None


_PLAIN = Fields({})


def parsed(value: Any) -> Any:
    """Columns and attributes often hold JSON as a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def _follow(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for name in path.split("."):
        if isinstance(value, list) and re.fullmatch(r"-?\d+", name):
            value = value[int(name)] if -len(value) <= int(name) < len(value) else None
        else:
            value = value.get(name) if isinstance(value, dict) else None
    return value
