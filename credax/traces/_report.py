"""Fills the report's page. Its script builds the view, from the episodes as data."""

import importlib.resources
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from credax._core.checks import InputError
from credax.traces._answers import succeeded
from credax.traces._episode import Episode
from credax.traces._scorer import Row

MAX_EPISODES = 2000
MAX_CHARACTERS = 4000
_TITLE = b"<title>credax: credit by turn</title>"


def check_replaceable(path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if _TITLE not in file.read(1024):
                raise InputError(f"{path} is not a report of credax; name another file")


def page(results: Iterable[tuple[Episode, Row]], summary: dict[str, Any]) -> str:
    episodes = [
        row
        | {"system": _brief(episode.system), "prompt": _brief(episode.prompt)}
        | {"agents": list(row["agents"].items()), "succeeded": succeeded(episode)}
        | {
            "transcript": [
                [turn.agent, _brief(turn.action), _brief(turn.observation)]
                for turn in episode.turns
            ]
        }
        for episode, row in itertools.islice(results, MAX_EPISODES)
    ]
    folder = importlib.resources.files("credax.traces") / "_page"
    html, style, script = (
        (folder / f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    # As pairs, since a script's objects reorder names that look like numbers.
    pairs = {name: list(summary[name].items()) for name in ("agents", "flags")}
    data = {"summary": summary | pairs, "episodes": episodes}
    return jinja2.Template(html).render(style=style, script=script, data=data)


def _brief(text: str) -> str:
    if (extra := len(text) - MAX_CHARACTERS) <= 0:
        return text
    half = MAX_CHARACTERS // 2
    return f"{text[:half]}\n[{extra:,} characters not shown]\n{text[-half:]}"
