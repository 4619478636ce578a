"""A table's page, from its stored summary."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import scipy.stats

from credax.audit import COLUMNS, cells
from credax.compare import Grid
from credax.papers import RECIPES
from credax.papers._design import Table
from credax.papers._summary import Summary, page
from experiments._pages import RESULTS, render

_ENOUGH_TO_RANK = 8


def summary_file(name: str, results: Path = RESULTS) -> Path:
    return results / "tables" / f"{name}.json"


def save_picture(content: bytes, path: Path) -> None:
    """At half size and with a palette, it takes a fifth of the room."""
    picture = PIL.Image.open(io.BytesIO(content)).convert("RGB").reduce(2)
    picture.quantize(128).save(path, optimize=True)


def full_page(table: Table, summary: Summary, curves: str) -> str:
    """`curves` is the picture's path from the page, or empty."""
    recipes = (x for x in RECIPES.values() for y in x.toys if y.name == table.name)
    body, audits = page(table, summary, next(recipes, None)), {}
    if audit := summary.get("audit"):
        policies = {"weak": audit, "stronger": audit["stronger"]}
        audits = {k: x | _audited(table, summary, x) for k, x in policies.items()}
    return render(
        "table.md",
        table=table,
        summary=summary,
        body=body,
        curves=curves,
        audits=audits,
    )


def _audited(table: Table, summary: Summary, scores: dict[str, Any]) -> dict[str, Any]:
    """One policy's grid, and how its gains correlate with success at equal tokens."""
    figures, arms = scores["methods"], table.audited_arms
    rows = [
        [arm.label + " (exact advantages)" * arm.is_oracle, *cells(figures[arm.name])]
        for arm in arms
    ]
    pairs = [
        (gain, np.mean(summary["values"][arm.name]["tokens"]))
        for arm in arms
        if arm in table.arms and not arm.is_oracle
        if (gain := figures[arm.name]["gain"]) is not None
    ]
    is_enough = len(pairs) >= _ENOUGH_TO_RANK
    return {
        "grid": Grid("", ["Method", *COLUMNS], rows),
        "predicts": is_enough and (len(pairs), scipy.stats.spearmanr(pairs).statistic),
    }
