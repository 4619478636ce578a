"""What `attribute` returns."""

import collections
import html
import itertools
import math
import os
import statistics
from collections.abc import Iterator
from typing import Any

from credax._core.checks import InputError
from credax._core.environment import import_extra, local_path
from credax.traces._agreement import Agreement, agreement, check_labels
from credax.traces._episode import Episode, Spool
from credax.traces._output import Output
from credax.traces._report import check_replaceable, page
from credax.traces._scorer import Row, is_unfinished
from credax.traces._suspects import Suspect, suspects

_INLINE_EPISODES, _PRINTED, _CAUSES = 100, 10, 10
_COLUMNS = (
    *("id", "task", "reward", "turn", "agent", "credit", "stderr", "advantage"),
    *("blamed", "action", "observation"),
)


class Credits:
    """The credit of some episodes; not constructed by hand.

    It holds each episode's object of the output, by number or by id. A notebook shows
    it as the report.

    Attributes:
        skipped: The error of each bad record.
    """

    def __init__(
        self,
        episodes: Spool,
        output: Output,
        count: int,
        skipped: list[str],
        labels: str,
    ):
        self._labels = labels
        self._episodes, self._output, self._count = episodes, output, count
        self.skipped = skipped

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        # A generator holds `self`, and so the temporary folder.
        yield from itertools.islice(self._output.rows(), self._count)

    def __repr__(self) -> str:
        lines = [f"Credit for {self._count:,} episodes"]
        lines += (f"  {_line(row)}" for row in itertools.islice(self, _PRINTED))
        more = self._count - _PRINTED
        return "\n".join(lines + [f"  and {more:,} more"] * (more > 0))

    def __getitem__(self, which: int | slice | str) -> Any:
        if isinstance(which, str):
            if (row := next((x for x in self if x["id"] == which), None)) is None:
                raise KeyError(which)
            return row
        wanted = range(self._count)[which]
        if isinstance(wanted, int):
            return next(itertools.islice(self, wanted, None))
        rows = {number: row for number, row in enumerate(self) if number in wanted}
        return [rows[number] for number in wanted]

    def to_dataframe(self) -> Any:
        """A pandas table with a row for each turn. Credit that is not known is NaN."""
        pandas = import_extra("pandas", "pandas")
        rows = (x for pair in self.with_episodes() for x in _turn_rows(*pair))
        return pandas.DataFrame(rows, columns=_COLUMNS)

    def agreement(self, labels: str = "") -> Agreement:
        """Scores the credit against that field's labels; by default `attribute`'s."""
        if not (field := labels or self._labels):
            raise InputError("name the field of the records that holds the labels")
        check_labels(self._episodes, field)
        return agreement(self.with_episodes(), field)

    @property
    def unfinished(self) -> int:
        """Counts the episodes on which the judge or a replay failed."""
        return sum(map(is_unfinished, self))

    def with_episodes(self) -> Iterator[tuple[Episode, Row]]:
        """Yields each episode with its object of the output."""
        return zip(self._episodes, self, strict=False)

    def summary(self) -> dict[str, Any]:
        """Sums over all episodes.

        `agents` has each one's `episodes`, mean `credit` in them, and how often it was
        `blamed`. `blamed_by_quarter` counts the blamed turns by their place in the run.
        `causes` counts the commonest blamed actions, by their tool or their first word,
        and the calls that were left out.
        `suspects` are the first of `suspects()`, for the method `trials`.
        `kept` is the median share of their text that shortened episodes kept.
        """
        flags: collections.Counter[str] = collections.Counter()
        agents: dict[str, Any] = collections.defaultdict(collections.Counter)
        scored, quarters, kept, causes = 0, [0] * 4, [], collections.Counter[str]()
        for episode, row in self.with_episodes():
            flags.update(row["flags"])
            scored += bool(row["turns"])
            if row.get("kept", 1) < 1:
                kept.append(row["kept"])
            # A paragraph's title is no agent.
            for name, share in row["agents"].items() if episode.kind != "qa" else ():
                agents[name].update(episodes=1, credit=share["credit"], blamed=0)
            if blame := row.get("blame"):
                agents[blame["agent"]]["blamed"] += 1
                tool = blame.get("left_out", {}).get("tool")
                verb = episode.turns[blame["index"]].verb
                causes[f"left out {tool}" if tool else verb] += 1
                quarters[4 * blame["index"] // row["num_turns"]] += 1
        tried = self._count and self[0]["settings"]["method"] == "trials"
        ranked = sorted(
            agents.items(), key=lambda x: (-x[1]["blamed"], -x[1]["episodes"])
        )
        return {
            "episodes": self._count,
            "scored": scored,
            "skipped": len(self.skipped),
            "flags": dict(flags),
            "kept": statistics.median(kept or [1]),
            "agents": {
                name: {**sums, "credit": sums["credit"] / sums["episodes"]}
                for name, sums in ranked
            },
            "blamed_by_quarter": quarters,
            "suspects": [x._asdict() for x in self.suspects()[:_CAUSES]]
            if tried
            else [],
            "causes": dict(causes.most_common(_CAUSES)),
        }

    def suspects(self) -> list[Suspect]:
        """The actions that go with failure, over all these episodes."""
        return [x for x in suspects(self._episodes) if x.excess > 0]

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML file, which needs nothing else. It replaces only a report."""
        check_replaceable(file := local_path(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page(self.with_episodes(), self.summary()), encoding="utf-8")

    def _repr_html_(self) -> str:
        shown = itertools.islice(self.with_episodes(), _INLINE_EPISODES)
        return (
            '<iframe sandbox="allow-scripts" title="credax report" '
            'style="width: 100%; height: 720px; border: 0" '
            f'srcdoc="{html.escape(page(shown, self.summary()))}"></iframe>'
        )


def _line(row: Row) -> str:
    scored = [
        f"{turn['credit']:+.2f}" if turn["scored"] else "." for turn in row["turns"]
    ]
    parts = [" ".join(scored[:_PRINTED] + ["..."] * (len(scored) > _PRINTED))]
    if blame := row.get("blame"):
        parts = [f"blames turn {blame['index']}", blame.get("reason", "")]
    parts = [x for x in (*parts, *row["flags"]) if x]
    return ascii(f"{row['id']:.40}: {'; '.join(parts):.160}")[1:-1]


def _turn_rows(episode: Episode, row: Row) -> Iterator[tuple[Any, ...]]:
    shares = {turn["index"]: turn for turn in row["turns"] if turn["scored"]}
    advantages = dict(enumerate(row.get("advantages", ())))
    for index, turn in enumerate(episode.turns):
        share = shares.get(index, {})
        figures = share.get("credit"), share.get("stderr"), advantages.get(index)
        yield (
            *(row["id"], row["task"], row["reward"], index, turn.agent),
            *(math.nan if x is None else x for x in figures),
            (row.get("blame") or {}).get("index") == index,
            *(turn.action, turn.observation),
        )
