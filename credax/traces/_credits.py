"""What `attribute` returns."""

import collections
import html
import itertools
import os
import statistics
from collections.abc import Iterator
from typing import Any

from credax._core.environment import local_path
from credax.traces._episode import Episode
from credax.traces._output import Output
from credax.traces._report import check_replaceable, page
from credax.traces._scorer import Row, is_unfinished
from credax.traces._spool import Spool

_INLINE_EPISODES = 100


class Credits:
    """The credit of some episodes; not constructed by hand.

    Iterating gives each episode's object of the output. A notebook shows the report.

    Attributes:
        skipped: The error of each bad record.
    """

    def __init__(self, episodes: Spool, output: Output, count: int, skipped: list[str]):
        self._episodes, self._output, self._count = episodes, output, count
        self.skipped = skipped

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        # A generator holds `self`, and so the temporary folder.
        yield from itertools.islice(self._output.rows(), self._count)

    def __repr__(self) -> str:
        return f"<Credits of {self._count} episodes>"

    @property
    def unfinished(self) -> int:
        """How many episodes the judge failed on. They are in none of the sums."""
        return sum(map(is_unfinished, self))

    def with_episodes(self) -> Iterator[tuple[Episode, Row]]:
        """Each episode with its object of the output."""
        return zip(self._episodes, self, strict=False)

    def summary(self) -> dict[str, Any]:
        """Sums over all episodes.

        `agents` has each one's `episodes`, mean `credit` in them, and how often it was
        `blamed`. `blamed_by_quarter` counts the blamed turns by their place in the run.
        `kept` is the median share of their text that shortened episodes kept.
        """
        flags: collections.Counter[str] = collections.Counter()
        agents: dict[str, Any] = collections.defaultdict(collections.Counter)
        scored, quarters, kept = 0, [0] * 4, []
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
                quarters[4 * blame["index"] // row["num_turns"]] += 1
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
        }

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
