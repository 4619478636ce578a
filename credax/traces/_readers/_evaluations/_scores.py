"""Which of a run's several scores is its reward."""

import re
from collections.abc import Iterable, Iterator

_OUTCOME = re.compile(
    r"(?<![a-z])(acc|accuracy|correct(ness)?|exact.?match|pass(ed)?|resolved|success)"
    r"(?![a-z])|^(reward|score)$"
)


def outcome(names: Iterable[str]) -> str:
    """The only name that says whether the run succeeded; else empty."""
    found = [name for name in names if _OUTCOME.search(name.lower())]
    return found[0] if len(found) == 1 else ""


def passed_over(paths: Iterable[str], taken: str | None) -> Iterator[str]:
    for path in paths:
        if path != taken:
            yield f"{path} is the reward only with --fields=reward={path}"
