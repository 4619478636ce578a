"""Teams on word problems with a short answer, such as GSM8K's and MATH's."""

import dataclasses
import decimal
import itertools
import re
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.hashing import json_digest
from credax.data import as_text, file_name, read_each, read_files, read_placed
from credax.tasks._held_out import gist, shared
from credax.tasks._teams._task import Result
from credax.tasks._teams._team import Team, turns_that
from credax.tasks._teams._text import Grade, TextTeam

_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|-?\.\d+", re.ASCII)
_MARKUP = re.compile(
    r"\\(left|right|text|mbox|[!,; ]|[$%])|\^\{?\\circ\}?|(?<=\\)[dt](?=frac)|[\s$]"
)
_HARDEST_STEPS = 8


class Problem(NamedTuple):
    text: str
    steps: list[str]
    answer: str


class Boxed(Problem):
    """A problem whose answer is an expression in LaTeX."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MathTeam(TextTeam):
    """An answer is right if it holds one number, and that equals the gold one.

    In MATH's form it must be spelt as the gold one is, but for spacing and markup.

    Attributes:
        train_files: JSON, JSON Lines or Parquet files of `question` and `answer`. An
            answer is a number, or a solution with a step on each line and `#### number`
            at its end. Or, as in MATH, `problem` and a `solution` with a boxed answer.
        eval_files: The same for held-out problems.
        drop_leaked: Whether to leave held-out problems out of training, rather than
            refuse them.
    """

    team: str | Team = "thinker_solver"
    train_files: tuple[str, ...]
    eval_files: tuple[str, ...]
    drop_leaked: bool = False

    def __post_init__(self) -> None:
        if turns_that(self.shape, "search"):
            raise InputError(
                "math_team has nothing to search; use qa_team for this team"
            )
        super().__post_init__()

    @property
    def provides(self) -> frozenset[str]:
        solved = any(problem.steps for problem in self._questions)
        return self.shape.provides | ({"demonstrate"} if solved else set())

    @property
    def fingerprint(self) -> str:
        return json_digest([self._train_questions, self._eval_questions])

    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        return [
            (len(self.encode(problem.text)), place)
            for file in (*self.train_files, *self.eval_files)
            for place, problem in read_placed(file, _problem, "problems")
        ]

    def kind(self, problem: int) -> str:
        return file_name(self._eval_places[problem], self.eval_files)

    def _grade(self, problem: int, answer: str) -> Grade:
        asked = self._questions[problem]
        spell = _expression if isinstance(asked, Boxed) else _number
        right = bool(plain := spell(answer)) and plain == spell(asked.answer)
        return Grade(right, right, plain or answer)

    def _difficulty(self, problem: int) -> float:
        return min(len(self._questions[problem].steps) / _HARDEST_STEPS, 1)

    def _model_reply(self, problem: int, so_far: list[Result]) -> tuple[str, str]:
        """A message has all steps but the last; an answer, those not yet heard."""
        turn = self.shape.turns[len(so_far)]
        _, steps, answer = self._questions[problem]
        if turn.act == "message":
            return "\n".join(steps[:-1]), ""
        return "".join(f"{s}\n" for s in (steps[-1:] if turn.hears else steps)), answer

    @shared
    def _train_questions(self) -> list[Problem]:
        given = read_files("train_files", self.train_files, _read)
        held_out = {gist(problem.text) for problem in self._eval_questions}
        kept = [problem for problem in given if gist(problem.text) not in held_out]
        if not kept or (len(kept) < len(given) and not self.drop_leaked):
            leaked = next(x.text for x in given if gist(x.text) in held_out)
            raise InputError(
                f"eval_files must be held out, but train_files also ask {leaked!r:.80}"
            )
        return kept

    @shared
    def _eval_questions(self) -> list[Problem]:
        return read_files("eval_files", self.eval_files, _read)

    @shared
    def _eval_places(self) -> list[str]:
        return [file for file in self.eval_files for _ in _read(file)]


def _read(file: str) -> list[Problem]:
    return read_each(file, _problem, "problems")


def _problem(record: dict[str, Any]) -> Problem:
    if record.get("question") is None and record.get("problem") is not None:
        worked = as_text(record.get("solution"), "solution")
        if "\\boxed" not in worked and "\\fbox" not in worked:
            raise InputError("'solution' must have its answer in \\boxed{}")
        steps = [line.strip() for line in worked.splitlines() if line.strip()]
        return Boxed(as_text(record["problem"], "problem"), steps, _unboxed(worked))
    question = as_text(record.get("question"), "question").strip()
    solution, _, final = as_text(record.get("answer"), "answer").rpartition("####")
    if not (answer := _number(final)):
        raise InputError(
            f"'answer' must be a number, or end with '#### number'; got {final!r:.40}"
        )
    lines = re.sub(r"<<.*?>>", "", solution).splitlines()
    return Problem(question, [line.strip() for line in lines if line.strip()], answer)


def _unboxed(text: str) -> str:
    """What the last box holds; without one, the text."""
    *before, rest = re.split(r"\\(?:boxed|fbox)\s*", text)
    if not (before and rest.startswith("{")):
        return rest.partition("$")[0] if before else text
    depths = itertools.accumulate((x == "{") - (x == "}") for x in rest)
    return rest[1 : next((n for n, depth in enumerate(depths) if not depth), None)]


def _expression(text: str) -> str:
    plain = _MARKUP.sub("", _unboxed(text)).removesuffix(".")
    plain = re.sub(r"^\{([^{}]*)\}$", r"\1", re.sub(r"\{(\w)\}", r"\1", plain))
    return _number(plain) if _NUMBER.fullmatch(plain) else plain


def _number(text: str) -> str:
    """The one number in a text, in one spelling; empty if there are none or several."""
    numbers = _NUMBER.findall(text.replace("\N{MINUS SIGN}", "-").replace("$", ""))
    if len(numbers) != 1:
        return ""
    return f"{decimal.Decimal(numbers[0].replace(',', '')).normalize() + 0:f}"
