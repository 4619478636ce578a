"""The output: an object for each episode, appended to a file as it is scored."""

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from credax._hashing import json_digest
from credax._options import InputError
from credax.traces._advantages import advantages
from credax.traces._episode import Episode
from credax.traces._scorer import Verdict

FORMAT_VERSION = 1
_OPENING = b'{"format_version": '

Row = dict[str, Any]


def fingerprint(value: Any) -> str:
    plain = dataclasses.asdict(value) if isinstance(value, Episode) else value
    return json_digest(plain, default=repr)[:16]


def make_row(episode: Episode, settings: Row, verdict: Verdict | str) -> Row:
    """In place of a verdict, a string says why there is none."""
    row = {
        "format_version": FORMAT_VERSION,
        "id": episode.id,
        "task": episode.task,
        "reward": episode.reward,
        "num_turns": len(episode.turns),
        "target": None,
        "flags": [verdict] if isinstance(verdict, str) else verdict.flags,
        "turns": [],
        "agents": {},
    }
    if isinstance(verdict, Verdict):
        row |= _shares(episode, verdict) | verdict.fields
    return row | {"settings": settings, "fingerprint": fingerprint(episode)}


def _shares(episode: Episode, verdict: Verdict) -> Row:
    unscored = (0, len(episode.turns) - len(verdict.credit))
    credit, stderr = (np.pad(x, unscored) for x in verdict[:2])
    agents = {}
    for name in dict.fromkeys(t.agent for t in episode.turns[: len(verdict.credit)]):
        own = np.array([turn.agent == name for turn in episode.turns])
        # The turns' errors go together, in a way that is not known.
        unknown = np.count_nonzero(stderr[own]) > 1
        total = credit[own].sum(), math.nan if unknown else stderr[own].sum()
        agents[name] = _share(*verdict.agents.get(name, total))
    turns = [
        {"index": index, "agent": turn.agent}
        | _share(credit[index], stderr[index])
        | {"scored": index < len(verdict.credit), "message": turn.message}
        for index, turn in enumerate(episode.turns)
    ]
    return {"turns": turns, "agents": agents}


def _share(credit: float, stderr: float) -> Row:
    error = round(float(stderr), 6) if math.isfinite(stderr) else None
    return {"credit": round(float(credit), 6), "stderr": error}


@dataclasses.dataclass(frozen=True)
class Output:
    """A JSON Lines file. A last line that a kill left unfinished does not count."""

    path: Path

    def rows(self) -> Iterator[Row]:
        return (row for row, _ in self._lines())

    def check(self, row: Row, episode: Episode, settings: Row) -> None:
        """Refuses to carry on from a row that this run would not have written."""
        changes = [
            f"{name} was {old!r}, now {settings.get(name)!r}"
            for name, old in row["settings"].items()
            if old != settings.get(name)
        ]
        if row["fingerprint"] != fingerprint(episode):
            changes.append(f"episode {episode.id!r} is not the one stored in its place")
        if changes:
            raise self.refusal(f"holds other results ({'; '.join(changes)})")

    def mend(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        whole = sum(size for _, size in self._lines())
        with self.path.open("ab") as file:
            file.truncate(whole)

    def append(self, row: Row) -> None:
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(row) + "\n")

    def add_advantages(self, rule: str) -> None:
        """They need a task's every trial, so they come last. The file is swapped."""
        if not (found := advantages(self.rows(), rule)):
            return
        partial = self.path.with_name(f".{self.path.name}.partial")
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            for number, row in enumerate(self.rows()):
                if number in found:
                    row |= {"rule": rule, "advantages": found[number].round(6).tolist()}
                file.write(json.dumps(row) + "\n")
        partial.replace(self.path)

    def _lines(self) -> Iterator[tuple[Row, int]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                ours = line.startswith(_OPENING) or _OPENING.startswith(line)
                if ours and not line.endswith(b"\n"):
                    return
                try:
                    row = json.loads(line)
                    version, _ = row["format_version"], row["fingerprint"]
                except (LookupError, TypeError, ValueError):
                    raise self.refusal(f"has no result on line {number}") from None
                if version != FORMAT_VERSION:
                    raise InputError(
                        f"{self.path} is in a later format; upgrade credax"
                    )
                yield row, len(line)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path} {reason}; choose another output, or delete it")
