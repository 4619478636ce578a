"""The options of an attribution."""

import dataclasses
import re

from credax._options import InputError, check_choice, check_fields, check_range
from credax.credit._teams._blame import SEARCHES
from credax.models._config import DTYPES

METHODS = ("loo", "forward", "shapley", "lasso", "blame")
TARGETS = ("auto", "gold", "question_and_gold", "answer", "contrast", "last_call")
_ONE_TURN = re.compile(r"turn:-?\d+")
_MAX_BUDGET = 4096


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
    judge_url: str = ""
    search: str = "bisect"

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if not _ONE_TURN.fullmatch(self.target):
            check_choice("target", self.target, (*TARGETS, "turn:N"))
        if self.target == "turn:N":
            raise InputError("put a turn's index for N, as in turn:2 or turn:-1")
        check_choice("by", self.by, ("turn", "agent"))
        check_choice("dtype", self.dtype, DTYPES)
        check_choice("search", self.search, SEARCHES)
        check_range("budget", self.budget, 8, _MAX_BUDGET)
        check_fields(self, seed=0, max_tokens=0)
        if self.method == "blame" and (self.target, self.by) != ("auto", "turn"):
            raise InputError(
                "blame names a turn and its agent; leave target and by out"
            )
        if self.judge_url and self.method != "blame":
            raise InputError("judge_url serves only the method blame")
