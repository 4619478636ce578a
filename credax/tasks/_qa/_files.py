"""The training and held-out questions of a task."""

import dataclasses
from typing import Any

from credax._core.checks import InputError, check_range
from credax._core.hashing import json_digest
from credax.data import read_files
from credax.tasks._held_out import Split, gist, set_names, shared
from credax.tasks._program import Program
from credax.tasks._qa._questions import read_questions
from credax.tasks._qa._types import Question


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionFiles(Split, Program):
    """A task whose problems are the questions in some files.

    Attributes:
        train_files: Files with the questions to train on; see `read_questions`.
        eval_files: Files with the held-out questions, none of them a training question.
        eval_share: In place of `eval_files`, holds out about this share of
            `train_files`. A question's text decides, and not the seed.
        drop_leaked: Whether to leave held-out questions out of training, rather than
            refuse them.
    """

    train_files: tuple[str, ...]
    eval_files: tuple[str, ...] = ()
    eval_share: float = 0.0
    drop_leaked: bool = False

    def __post_init__(self) -> None:
        check_range("eval_share", self.eval_share, 0, 1)
        if self.eval_files and self.eval_share:
            raise InputError("give eval_files or eval_share, not both")
        _ = self._questions

    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        questions = self._train_questions + self._eval_questions
        return [(len(self.encode(q.text)), q.place) for q in questions]

    def kind(self, problem: int) -> str:
        return self._set_names[problem]

    @shared
    def _set_names(self) -> list[str]:
        places, sources = zip(
            *((q.place, q.source) for q in self._eval_questions), strict=True
        )
        return set_names(places, sources, self.eval_files)

    @property
    def _content(self) -> list[Any]:
        """What a fingerprint covers."""
        return [
            [
                (q.text, q.answers, q.passages, q.chain, *q.items, *q.quotes)
                for q in part
            ]
            for part in (self._train_questions, self._eval_questions)
        ]

    @property
    def _questions(self) -> list[Question]:
        return self._eval_questions if self._training else self._train_questions

    @shared
    def _train_questions(self) -> list[Question]:
        return self._not_held_out

    @shared
    def _eval_questions(self) -> list[Question]:
        if not self.eval_share:
            return read_files("eval_files", self.eval_files, read_questions)
        limit = self.eval_share * 2**32
        chosen = [q for q in self._given if int(json_digest(q.text)[:8], 16) < limit]
        if len(chosen) in (0, len(self._given)):
            raise InputError(
                f"an eval_share of {self.eval_share} holds out {len(chosen)} of the "
                f"{len(self._given)} questions; change it, or give eval_files"
            )
        return chosen

    @shared
    def _not_held_out(self) -> list[Question]:
        held_out = {gist(q.text) for q in self._eval_questions}
        kept = [q for q in self._given if gist(q.text) not in held_out]
        may_drop = self.drop_leaked or self.eval_share
        if not kept or (len(kept) < len(self._given) and not may_drop):
            leaked = next(q.text for q in self._given if gist(q.text) in held_out)
            raise InputError(
                f"eval_files must be held out, but train_files also ask {leaked!r}"
                + "; set drop_leaked to train without such questions" * (not may_drop)
            )
        return kept

    @shared
    def _given(self) -> list[Question]:
        return read_files("train_files", self.train_files, read_questions)
