"""The output: an object for each episode, appended to a file as it is scored."""

import collections
import dataclasses
import json
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax._core.hashing import json_digest
from credax.traces._advantages import advantages
from credax.traces._episode import Episode
from credax.traces._scorer import SHORTENED, Row, Verdict
from credax.traces._targets import Unusable, choose_target

FORMAT_VERSION = 3
_OPENING = b'{"format_version": '
# What tells one episode from another. Stored rows rely on these, and their order.
_IDENTIFYING = "id kind system prompt turns gold answer reward task".split()  # noqa: SIM905
_BY_GROUP = ("rule", "advantages")


def fingerprint(value: Any) -> str:
    if isinstance(value, Episode):
        plain = dataclasses.asdict(dataclasses.replace(value, record=None))
        value = {name: plain[name] for name in _IDENTIFYING}
    return json_digest(value, default=repr)[:16]


def make_row(episode: Episode, settings: Row, verdict: Verdict | str) -> Row:
    """Makes an episode's row. A string for a verdict says why there is none."""
    flags = [verdict] if isinstance(verdict, str) else verdict.flags
    row = {
        "format_version": FORMAT_VERSION,
        "id": episode.id,
        "task": episode.task,
        "reward": episode.reward,
        "num_turns": len(episode.turns),
        "target": None,
        "flags": [*flags, *episode.notes],
        "turns": [],
        "agents": {},
    }
    if isinstance(verdict, Verdict) and verdict.turns:
        row |= _shares(episode, verdict) | verdict.fields
    return row | {"settings": settings, "fingerprint": fingerprint(episode)}


def is_of(row: Row, episode: Episode) -> bool:
    """A task's name depends on the other episodes, so it may have changed."""
    as_stored = dataclasses.replace(episode, task=row["task"])
    return row["fingerprint"] == fingerprint(as_stored)


def is_outdated(row: Row, episode: Episode) -> bool:
    """Format 1 scored text that was cut, and turns that state the answer."""
    if row["format_version"] > 1:
        return False
    if row["settings"]["method"] == "blame":
        return SHORTENED in row["flags"]
    try:
        target = choose_target(episode, row["settings"]["target"])
    except Unusable:
        return bool(row["turns"])
    indices = (turn["index"] for turn in row["turns"] if turn["scored"])
    stored = row["target"], {i: episode.turns[i] for i in indices}, row["flags"]
    return stored != (target.described, target.turns, [])


def renewed(row: Row, episode: Episode, settings: Row) -> Row:
    """Updates the task's name, and adds the settings that format 1 did not store."""
    return row | {
        "task": episode.task,
        "settings": settings,
        "fingerprint": fingerprint(episode),
    }


def _shares(episode: Episode, verdict: Verdict) -> Row:
    by_agent = collections.defaultdict(list)
    for index, share in sorted(verdict.turns.items()):
        by_agent[episode.turns[index].agent].append(share)
    agents = {}
    for name, shares in by_agent.items():
        credit, stderr = np.transpose(shares)
        # The turns' errors go together, in a way that is not known.
        total = credit.sum(), math.nan if np.count_nonzero(stderr) > 1 else stderr.sum()
        agents[name] = _share(*verdict.agents.get(name, total))
    turns = [
        {"index": index, "agent": turn.agent}
        | _share(*verdict.turns.get(index, (0, 0)))
        | {"scored": index in verdict.turns, "message": turn.message}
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
        # Earlier formats misread some logs. Such an episode is scored again.
        reread = row["format_version"] < FORMAT_VERSION and row["id"] == episode.id
        if not (is_of(row, episode) or reread):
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

    def keep_earlier_format(self, row: Row) -> Path | None:
        """Copies the file aside, before a row of an earlier format is replaced."""
        version = row["format_version"]
        copy = self.path.with_name(f"{self.path.name}.format{version}")
        if version == FORMAT_VERSION or copy.exists():
            return None
        return Path(shutil.copy(self.path, copy))

    def add_advantages(self, rule: str) -> None:
        """Adds advantages, which come last since they need a task's every trial."""
        found = advantages(self.rows(), rule)
        self.revise(
            lambda number, row: (
                {name: x for name, x in row.items() if name not in _BY_GROUP}
                | found.get(number, {})
            )
        )

    def revise(self, change: Callable[[int, Row], Row]) -> None:
        """Swaps in a changed file. If `change` raises, what it has done is kept."""
        partial, stopped = self.path.with_name(f".{self.path.name}.partial"), None
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            for number, row in enumerate(self.rows()):
                try:
                    row = row if stopped else change(number, row)
                except (Exception, KeyboardInterrupt) as error:
                    stopped = error
                file.write(json.dumps(row) + "\n")
        partial.replace(self.path)
        if stopped:
            raise stopped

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
                if version not in range(1, FORMAT_VERSION + 1):
                    raise InputError(
                        f"{self.path} is in a later format; upgrade credax"
                    )
                yield row, len(line)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path} {reason}; choose another output, or delete it")
