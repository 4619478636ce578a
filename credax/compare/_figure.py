"""Learning curves, as means over seeds with their standard errors."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from credax.compare._design import MEASURES
from credax.compare._statistics import value_at
from credax.compare._store import Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curves = list[list[Point]]  # One for each seed.


def draw(
    methods: Mapping[str, Sequence[Curves]],
    limits: Sequence[int],
    metric: str,
    kind: str,
) -> bytes:
    """Draws each method's curves for each measure, up to that measure's limit."""
    figure = new_figure(9, 3.4)
    panels = figure.subplots(1, 2, sharey=True)
    for column, (axes, measure) in enumerate(zip(panels, MEASURES, strict=True)):
        places, lines = np.linspace(0, limits[column], 201), []
        for index, curves in enumerate(methods.values()):
            values = np.array([value_at(x, measure, places) for x in curves[column]])
            mean, color = values.mean(0), f"C{index % 10}"
            style = ("-", "--", ":")[index // 10 % 3]
            lines += axes.plot(places, mean, style, color=color)
            if len(values) > 1 and len(methods) <= 10:
                error = values.std(0, ddof=1) / np.sqrt(len(values))
                band = mean - error, mean + error
                axes.fill_between(places, *band, color=color, alpha=0.15, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(axis="x", nbins=5, integer=True)
    panels[0].set(xlabel="updates", ylabel=_plain(metric))
    panels[1].set(xlabel="model tokens")
    panels[1].xaxis.set_major_formatter("{x:,.0f}")
    labels = list(map(_plain, methods))
    columns = 1 + len(methods) // 15
    figure.legend(
        lines, labels, loc="outside right center", frameon=False, ncols=columns
    )
    figure.savefig(picture := io.BytesIO(), format=kind, dpi=200)
    return picture.getvalue()


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # It would slow the start of every command.

    return Figure(figsize=(width, height), layout="constrained")
