"""The options of an attribution."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.options import Free, free_options, from_mapping, option_fields
from credax.credit import SEARCHES
from credax.models import DTYPES

METHODS = ("loo", "forward", "shapley", "lasso", "blame", "replay", "trials")
BLAMING = METHODS[4:]  # These name a turn of each failed run.
TARGETS = ("auto", "gold", "question_and_gold", "answer", "contrast", "last_call")
_ONE_TURN = re.compile(r"turn:-?\d+")
_MAX_BUDGET = 4096
_MAX_SECONDS = 10**6
# Training's judge options that are options of their own here.
_OWN_NAMES = {"url": "judge_url", "model": "model", "dtype": "dtype"}
# The others change only whether a verdict comes.
_DECIDE_VERDICTS = ("temperature", "extra_body")
_NO_JUDGE = (
    "blame has no default judge: name a server with --judge_url=URL --model=NAME, or a "
    "local model with --model=NAME; --method=replay and --method=trials need no judge"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """All that decides an episode's credit; `attribute` describes each."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    method: str = "loo"
    target: str = "auto"
    by: str = "turn"
    budget: int = 64
    seed: int = 0
    max_tokens: int = 0
    dtype: str = "float32"
    judge_url: Free[str] = ""
    search: str = "bisect"
    judge_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_reward: Free[float | None] = None
    resume: Free[Any] = None
    concurrency: Free[int] = 8
    timeout: Free[float] = 1800.0

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        judge = dict(given.get("judge_options") or {})
        moved = {own: judge.pop(x) for x, own in _OWN_NAMES.items() if x in judge}
        named = {**given, **moved, "judge_options": judge}
        if named.get("method") == "blame":
            if not named.get("model"):
                raise InputError(_NO_JUDGE)
            named.setdefault("search", "whole" if named.get("judge_url") else "bisect")
        return from_mapping(cls, named)

    @property
    def settings(self) -> dict[str, Any]:
        """What a rerun must repeat. A server may move, and a scale be given late."""
        judge = self.judge_options
        free = free_options(Options)
        free |= {"budget"} if self.method == "replay" else set()
        settings = {x: getattr(self, x) for x in option_fields(self) if x not in free}
        deciding = {name: judge[name] for name in _DECIDE_VERDICTS if name in judge}
        return settings | {"judge_options": deciding}

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if not _ONE_TURN.fullmatch(self.target):
            check_choice("target", self.target, (*TARGETS, "turn:N"))
        if self.target == "turn:N":
            raise InputError("put a turn's index for N, as in turn:2 or turn:-1")
        check_choice("by", self.by, ("turn", "agent"))
        check_choice("dtype", self.dtype, DTYPES)
        check_choice("search", self.search, ("whole", *SEARCHES))
        check_range(
            "budget", self.budget, 1 if self.method == "replay" else 8, _MAX_BUDGET
        )
        check_fields(self, seed=0, max_tokens=0, concurrency=1)
        if not 0 < self.timeout <= _MAX_SECONDS:
            raise InputError(
                f"timeout must be over 0 and at most {_MAX_SECONDS:,} seconds, got "
                f"{self.timeout}"
            )
        if (self.method == "replay") != (self.resume is not None):
            raise InputError(
                "the method replay, and no other, takes resume: a function that "
                "continues a run from a turn, or a work folder"
            )
        if self.method in BLAMING and (self.target, self.by) != ("auto", "turn"):
            raise InputError(
                f"{self.method} names a turn and its agent; leave target and by out"
            )
        if (self.judge_url or self.judge_options) and self.method != "blame":
            raise InputError("judge_url and judge_options serve only the method blame")
