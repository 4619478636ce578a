"""Recorded step-by-step solutions with their outcomes, for a reward model to read."""

import dataclasses
import functools
import re
import unicodedata
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.hashing import json_digest
from credax.data import as_text, read_each, read_files, read_placed
from credax.tasks._episode import Episode
from credax.tasks._held_out import Split, shared
from credax.tasks._program import Program
from credax.tasks._task import Spec

_CALCULATOR_MARK = re.compile(r"<<[^<>]*>>")
_OUTCOMES = {"true": True, "1": True, "1.0": True, "false": False, "0": False}
_OUTCOMES |= {"0.0": False}


class Solution(NamedTuple):
    problem: str
    steps: list[str]
    correct: bool
    first_error: int | None  # -1 for none; None if it is not known.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Solutions(Split, Program):
    """Each problem of the pool is one solution, which the demonstrator reads out.

    A step is a turn, and the last is paid the recorded outcome, so no policy can be
    trained on it. Training leaves out every solution to a problem of `eval_files`.

    Attributes:
        train_files: JSON, JSON Lines or Parquet files. A record has `problem`, `steps`
            and `final_answer_correct`, and perhaps the first wrong step as `label`, as
            in ProcessBench. Or it has `question`, and one or more objects with
            `solution` and `is_correct`, as GSM8K's model solutions have.
        eval_files: The same for held-out problems.
    """

    train_files: tuple[str, ...]
    eval_files: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self._pool:
            raise InputError("every problem of train_files is also in eval_files")

    @functools.cached_property
    def spec(self) -> Spec:
        if self._training:
            return dataclasses.replace(
                self._training.spec, num_problems=len(self._pool)
            )
        both = [self._encoded(each) for each in self._train_pool + self._eval_pool]
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=max(len(parts) - 1 for parts in both),
            max_action_tokens=max(len(ids) for parts in both for ids in parts[1:]),
            max_length=max(sum(map(len, parts)) for parts in both),
            num_problems=len(self._pool),
        )

    @property
    def fingerprint(self) -> str:
        return json_digest([self._train_pool, self._eval_pool])

    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        return [
            (sum(map(len, self._encoded(solution))), place)
            for file in (*self.train_files, *self.eval_files)
            for place, solutions in read_placed(file, _solutions, "solutions")
            for solution in solutions
        ]

    @property
    def provides(self) -> frozenset[str]:
        return frozenset({"demonstrate"})

    def _play(self, episode: Episode) -> bool:
        solution = self._pool[episode.problem]
        ids, *steps = self._encoded(solution)
        episode.show(solution.problem)
        for turn, step in enumerate(steps):
            ids = ids + episode.ask(ids, demonstration=lambda key, step=step: step)
            info = {"success": turn + 1 == len(steps) and solution.correct}
            if self._labelled and solution.first_error is not None:
                info["off_track"] = 0 <= solution.first_error <= turn
            episode.report(float(info["success"]), info)
        return True

    def _encoded(self, solution: Solution) -> list[list[int]]:
        steps = (self.encode(step + "\n") for step in solution.steps)
        return [self.encode_chat(solution.problem), *steps]

    @functools.cached_property
    def _labelled(self) -> bool:
        return all(each.first_error is not None for each in self._pool)

    @property
    def _pool(self) -> list[Solution]:
        return self._eval_pool if self._training else self._train_pool

    @shared
    def _train_pool(self) -> list[Solution]:
        held_out = {_gist(each.problem) for each in self._eval_pool}
        solutions = read_files("train_files", self.train_files, _read)
        return [each for each in solutions if _gist(each.problem) not in held_out]

    @shared
    def _eval_pool(self) -> list[Solution]:
        return read_files("eval_files", self.eval_files, _read)


def _gist(problem: str) -> str:
    """Copies of a problem differ in their spaces and quotation marks."""
    text = unicodedata.normalize("NFKC", problem)
    return re.sub(r"[\s'\"\u2018\u2019\u201c\u201d]", "", text).casefold()


def _read(file: str) -> list[Solution]:
    return [x for each in read_each(file, _solutions, "solutions") for x in each]


def _solutions(record: dict[str, Any]) -> list[Solution]:
    if record.get("steps") is not None:
        return [_with_steps(record)]
    objects = (x for x in record.values() if isinstance(x, dict))
    attempts = [x for x in objects if x.keys() & {"solution", "is_correct"}]
    if not attempts:
        raise InputError("a record needs 'steps', or objects that have a 'solution'")
    question = as_text(record.get("question"), "question").strip()
    return [
        Solution(
            question, _lines(each.get("solution")), _outcome(each, "is_correct"), None
        )
        for each in attempts
    ]


def _with_steps(record: dict[str, Any]) -> Solution:
    steps, label = record["steps"], record.get("label")
    if not isinstance(steps, list) or not steps:
        raise InputError(f"'steps' must be a list of texts, got {steps!r:.40}")
    if label not in (None, ""):
        text = as_text(label, "label").strip()
        if text not in map(str, range(-1, len(steps))):
            raise InputError(
                f"'label' must be from -1 to {len(steps) - 1}, got {label!r:.40}"
            )
        label = int(text)
    else:
        label = None
    return Solution(
        as_text(record.get("problem"), "problem").strip(),
        [as_text(step, "steps").strip() for step in steps],
        _outcome(record, "final_answer_correct"),
        label,
    )


def _lines(solution: Any) -> list[str]:
    lines = _CALCULATOR_MARK.sub("", as_text(solution, "solution")).splitlines()
    return [line.strip() for line in lines if line.strip()] or [""]


def _outcome(record: dict[str, Any], name: str) -> bool:
    value = record.get(name)
    if (text := str(value).strip().lower()) not in _OUTCOMES:
        raise InputError(f"'{name}' must be true or false, got {value!r:.40}")
    return _OUTCOMES[text]
