"""Finds a record's fields, under their usual names or those that the user gives."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from credax._core.checks import InputError, check_choice
from credax.data import as_text

_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
USUAL = {
    "messages": "messages conversations conversation traj trajectory history "
    "chat_history trace.messages contents request.messages request.contents",
    "rollout": "solution_string gen_text_store rollout response output completion",
    "prompt": "question prompt problem query task.prompt input request.input",
    "gold": "golden_answers reward_model.ground_truth ground_truth gold gold_answer "
    "gts expected_answer correct_answer reference_answer expected_output expected "
    "reference target answers answer",
    "answer": "answer_text extracted_answer pred_ans prediction final_answer",
    "reward": "reward score.score score final_label is_correct is_corrected success "
    "gpt4o_output",
    "max_reward": "",  # Beside the reward, as `max_score` is beside `score`.
    "task": "task_id task.id query_index question_ID question_id instance_id "
    "example_id problem_id",
    "id": "id _id episode_id run_id",
    # Of a message.
    "agent": "role from speaker sender agent type",
    "content": "content value parts text message",
}


class Fields:
    """`named` maps some of `USUAL` to a dotted path, which replaces the usual ones."""

    def __init__(self, named: Mapping[str, str]):
        for name in named:
            check_choice("field", name, USUAL)
        self.named, self._found = dict(named), set[str]()

    def paths(self, name: str, usual: Mapping[str, str] = USUAL) -> list[str]:
        return [self.named[name]] if name in self.named else usual.get(name, "").split()

    def present(
        self, record: Any, name: str, usual: Mapping[str, str] = USUAL
    ) -> Iterator[tuple[str, Any]]:
        """Yields each path whose value is neither null nor empty, with that value."""
        for path in self.paths(name, usual):
            if (value := follow(record, path)) is None and name == "reward":
                value = _sum(record, path)
            if value not in (None, "", [], {}):
                self._found.add(name)
                yield path, value

    def find(self, record: Any, name: str) -> Any:
        return next((value for _, value in self.present(record, name)), None)

    def text(self, record: Any, name: str) -> str:
        return plain_text(self.find(record, name))

    def check_found(self) -> None:
        """Refuses a path that no record had, which is probably mistyped."""
        for name in sorted(self.named.keys() - self._found):
            raise InputError(
                f"no record has {self.named[name]!r}, the field for {name}"
            )


USUAL_FIELDS = Fields({})


def plain_text(value: Any) -> str:
    """Returns a string or a number as text, and anything else as ""."""
    is_text = type(value) in (str, int, float) and str(value).strip()
    return as_text(value, "text").strip() if is_text and value == value else ""


def number(value: Any) -> float | None:
    """Reads a number, a truth value, or the text of either."""
    try:
        found = float(_TRUTHS.get(str(value).strip().lower(), value))
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def _sum(record: Any, path: str) -> float | None:
    """Sums the columns `a+b`. A reward that does not apply has an empty cell."""
    names = [name.strip() for name in path.split("+")]
    if not (isinstance(record, dict) and record.keys() >= set(names)):
        return None
    terms = [x for name in names if (x := number(record[name])) is not None]
    return sum(terms) if terms else None


def first(record: Any, paths: str) -> Any:
    """What lies at the first of some paths that is neither null nor empty."""
    found = (follow(record, path) for path in paths.split())
    return next((value for value in found if value not in (None, "", [], {})), None)


def follow(value: Any, path: str) -> Any:
    """What lies at a dotted path; None if nothing does."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for name in path.split("."):
        if isinstance(value, list) and re.fullmatch(r"-?\d+", name):
            value = value[int(name)] if -len(value) <= int(name) < len(value) else None
        else:
            value = value.get(name) if isinstance(value, dict) else None
    return value
