"""Episodes as tables of turns that are coloured by credit, for a notebook."""

import functools
import html
import importlib.resources
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from credax._core.text import brief

MOST_EPISODES = 32
_MOST_CHARACTERS = 600
_CELL = "padding: 3px 10px; vertical-align: top; border-bottom: 1px solid #8884"
_FIGURE = f"{_CELL}; text-align: right; white-space: nowrap"
_TEXT = f"{_CELL}; text-align: left; white-space: pre-wrap; overflow-wrap: anywhere"


class Row(NamedTuple):
    text: str
    values: Sequence[float]  # One for each column.
    errors: Sequence[float] = ()
    note: str = ""  # Such as what the turn was told.


class Shown:
    """What `credax.show` returns. A notebook draws it, and `print` gives plain text."""

    def __init__(
        self,
        columns: Sequence[str],
        episodes: Sequence[tuple[str, Sequence[Row]]],
        hidden: int = 0,
    ):
        self._columns, self._episodes = columns, episodes
        self._more = f"{hidden:,} more are not shown." * bool(hidden)
        # Methods differ in scale, so each column has its own.
        by_column = zip(*(x.values for _, rows in episodes for x in rows), strict=True)
        self._most = [
            max(abs(x) if math.isfinite(x) else 0 for x in c) for c in by_column
        ]

    def __repr__(self) -> str:
        lines = []
        for title, rows in self._episodes:
            cells = [[*self._columns, ""], *([*_figures(x), _line(x)] for x in rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines += [title] * bool(title)
            for *figures, text in cells:
                lines.append(
                    "  ".join([*map(str.rjust, figures, widths), text]).rstrip()
                )
        return "\n".join(lines + [self._more] * bool(self._more))

    def _repr_html_(self) -> str:
        heads = "".join(_cell("th", _FIGURE, name) for name in self._columns)
        parts = []
        for title, rows in self._episodes:
            parts.append(f"<tr>{heads}{_cell('th', _TEXT, title)}</tr>")
            parts += [f"<tr>{self._cells(row)}</tr>" for row in rows]
        style = (
            "border-collapse: collapse; table-layout: auto; font: 14px/1.45 system-ui"
        )
        # Those classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table style="{style}">'
            f"{''.join(parts)}</table>{self._more}</div>"
        )

    def _cells(self, row: Row) -> str:
        tints = list(map(_tint, row.values, self._most))
        figures = zip(tints, _figures(row), strict=True)
        note = row.note and _cell("div", "opacity: 0.7", row.note)
        style = f"{_TEXT}; {tints[0]}" if len(tints) == 1 else _TEXT
        cells = "".join(_cell("td", f"{_FIGURE}; {tint}", x) for tint, x in figures)
        return cells + _cell("td", style, row.text, note)


def of_arrays(
    columns: Mapping[str, Any],
    noun: str,
    *,
    errors: Any = None,
    mask: Any = True,
    titles: Sequence[str] = (),
    notes: Callable[[tuple[int, ...]], Sequence[str]] = lambda _: (),
) -> str:
    """The HTML of `[..., T]` arrays. `notes` has texts for the episode at an index."""
    arrays = np.stack(np.broadcast_arrays(*map(np.asarray, columns.values())), -1)
    *batch, _, _ = arrays.shape
    spread = np.zeros(arrays.shape) if errors is None else np.asarray(errors)[..., None]
    real, episodes = np.broadcast_to(mask, arrays.shape[:-1]), []
    for n, at in enumerate(itertools.islice(np.ndindex(*batch), MOST_EPISODES)):
        told = dict(enumerate(notes(at)))
        rows = [
            Row(
                f"{noun} {t}",
                arrays[at][t].tolist(),
                spread[at][t].tolist(),
                told.get(t, ""),
            )
            for t in np.flatnonzero(real[at]).tolist()
        ]
        episodes.append((titles[n] if titles else str(list(at) or ""), rows))
    return Shown([*columns], episodes, math.prod(batch) - len(episodes))._repr_html_()


@functools.cache
def colour(helps: bool) -> str:
    """Returns the colour that the reports use for helpful or harmful credit."""
    css = (importlib.resources.files("credax._core") / "_page/frame.css").read_text()
    return re.findall(rf"--{'helps' if helps else 'harms'}: light-dark\((#\w+)", css)[0]


def _tint(value: float, most: float) -> str:
    """Returns a translucent colour, which suits a light or a dark page."""
    share = abs(value) / most if most and math.isfinite(value) else 0
    return f"background: {colour(value > 0)}{round(102 * share):02x}"


def _figures(row: Row) -> list[str]:
    errors = [f" ± {x:.2g}" * bool(x) for x in row.errors or [0] * len(row.values)]
    return [_number(x) + error for x, error in zip(row.values, errors, strict=True)]


def _number(value: float) -> str:
    return (
        "0"
        if value == 0
        else f"{value:+.2f}"
        if abs(value) >= 0.005
        else f"{value:+.0e}"
    )


def _line(row: Row) -> str:
    text = " -> ".join(filter(None, (row.text, row.note)))
    return " ".join("".join(x if x.isprintable() else " " for x in text[:200]).split())


def _cell(tag: str, style: str, text: str, more: str = "") -> str:
    shown = html.escape(brief(text, _MOST_CHARACTERS))
    return f'<{tag} style="{style}">{shown}{more}</{tag}>'
