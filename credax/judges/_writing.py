"""Work for which a judge writes text, and does not pick among options."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pydantic

from credax.judges._judge import Criterion

Episodes = list[list[dict[str, Any]]]  # By group, each with its `task` and `turns`.


class Form(pydantic.BaseModel, extra="forbid", str_strip_whitespace=True):
    """The fields of a reply."""


F = TypeVar("F", bound=Form)


class Write(Protocol):
    def __call__(self, prompts: list[str], form: type[F]) -> list[F | None]:
        """A reply to each prompt; None where the judge failed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Writing(Criterion):
    """A request for the judge to write. Its `question` only names it in errors.

    Attributes:
        work: Given the means to ask, the episodes, and the turns that were marked,
            returns the texts for `Verdicts.written`.
        width: Each is cut to this many bytes.
    """

    work: Callable[[Write, Episodes, np.ndarray], Sequence[str]]
    width: int
    fact: str = ""
    fallback: str = "no"


def as_bytes(texts: Sequence[str], width: int) -> np.ndarray:
    """`[N, width]`, padded with zeros, since only arrays pass between processes."""
    encoded = np.array([x.encode(errors="replace") for x in texts], f"S{width}")
    return encoded.view(np.uint8).reshape(len(texts), width)
