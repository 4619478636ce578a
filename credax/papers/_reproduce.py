"""Runs a recipe, and writes its tables."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax._core.environment import local_path, write_whole
from credax.compare import Comparison, Grid, compare, estimate
from credax.data import DATA_SETS, local_copy
from credax.papers._design import Benchmark, Recipe, StandIn, Table
from credax.papers._scales import chosen
from credax.papers._summary import page, run_check, summarise

_MARK = "<!-- Written by credax reproduce. -->"
_SMALL = (
    "A small model made a few updates on a few problems. This shows that every "
    "arm runs, and nothing of which is better."
)
# These change where and how fast a run goes, and not what it finds.
_HARMLESS = ("mesh.", "micro_batch", "checkpoint", "eval.every", "eval.batch_size")
_ADDRESSES = ("url", "timeout", "concurrency", "key_variable")


def reproduce(
    name: str,
    output: str | os.PathLike[str],
    *,
    scale: str = "toy",
    tables: Sequence[str] | None = None,
    arms: Sequence[str] | None = None,
    seeds: int | None = None,
    tune: bool = False,
    changes: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> str:
    """Trains a paper's arms, and writes `table.md` and `table.tex` to `output`.

    As with `compare`, a second call carries on, and several processes share the runs.

    Args:
        name: One of the `RECIPES`.
        output: A folder for the runs and the tables.
        scale: `toy`, `small` or `paper`.
        tables: The names of those to run; by default all.
        arms: Likewise.
        seeds: How many; by default 5 for a toy, and otherwise 1.
        tune: Whether a toy's learning rates are chosen from a grid, on other seeds.
        changes: To each table's config, by dotted name.
        cache_dir: As for `train`.
        quiet: Whether to hide progress.

    Returns:
        The text of `table.md`.
    """
    recipe, parts, count = chosen(
        name, scale, tables=tables, arms=arms, seeds=seeds, tune=tune, changes=changes
    )
    folder, options = local_path(output), {"cache_dir": cache_dir, "quiet": quiet}
    for file in (folder / "table.md", folder / "table.tex"):
        if file.exists() and _MARK.encode() not in file.read_bytes():
            raise InputError(
                f"{file} was not written by reproduce; choose another output"
            )
    sections, grids = [_MARK], list[Grid]()
    for part in parts:
        if isinstance(part, Table):
            text, made = _toy(recipe, part, folder, options)
        else:
            found = compare(
                part.arms,
                part.config,
                folder / scale / part.name,
                seeds=count,
                token_budget=1,  # The papers compare at equal updates.
                **options,  # type: ignore[arg-type]
            )
            text, made = _benchmark(recipe, part, found, scale, changes or {})
        sections.append(f"# {part.title}\n\n{text}")
        grids += made
        write_whole(folder / "table.md", "\n\n".join(sections) + "\n")
        latex = [f"% {_MARK}", *(grid.latex() for grid in grids)]
        write_whole(folder / "table.tex", "\n\n".join(latex) + "\n")
    return "\n\n".join(sections[1:])


def _toy(
    recipe: Recipe, table: Table, folder: Path, options: dict[str, Any]
) -> tuple[str, list[Grid]]:
    found = table.setting.run(table.arms, folder / "toy", **options)
    config = table.setting.config
    checked = run_check(table.check, config, **options) if table.check else {}
    summary = summarise(table, found, checked)
    write_whole(folder / f"{table.name}.png", found.picture())
    text = f"{page(table, summary, recipe)}\n\n![Learning curves]({table.name}.png)"
    return text, [Grid(*grid) for grid in summary["grids"].values()]


def _benchmark(
    recipe: Recipe,
    table: Benchmark,
    found: Comparison,
    scale: str,
    changes: Mapping[str, Any],
) -> tuple[str, list[Grid]]:
    published = table.published
    edited = [
        x for x in changes if not (x.startswith(_HARMLESS) or x.endswith(_ADDRESSES))
    ]
    stand_ins = [*table.stand_ins]
    stand_ins += filter(None, map(_other_file, table.data_sets * (scale == "paper")))
    stand_ins += [StandIn(f"You changed {', '.join(edited)}.")] * bool(edited)
    sources = [*dict.fromkeys(y.source for x in published.values() for y in x.values())]

    def cell(arm: str, column: str) -> str:
        values = found.results[arm]["updates"].values(f"eval/{table.columns[column]}")
        ours = "not measured" if np.isnan(values).any() else _text(table.unit, values)
        if (theirs := published.get(arm, {}).get(column)) is None:
            return ours
        differs = ", not comparable" * any(x.touches(arm, column) for x in stand_ins)
        source = sources.index(theirs.source) + 1
        return f"{ours} (published {theirs.figure}, source {source}{differs})"

    rows = [[x.title, *(cell(x.name, y) for y in table.columns)] for x in table.arms]
    grid = Grid(table.title, ["Method", *table.columns], rows)
    seeds = len(found.results[table.arms[0].name]["updates"].points)
    spread = (
        f"Intervals are 95%, over {seeds} seeds." if seeds > 1 else "It is one seed."
    )
    model = table.config.model
    cut = f", cut to {model.keep_layers} layers," * bool(model.keep_layers)
    parts = [
        f"After {recipe.citation}. Fidelity: {recipe.fidelity}. Each arm trains "
        f"{model.pretrained}{cut} for {table.config.steps} updates. {spread}",
        _SMALL if scale == "small" else recipe.lacking,
        grid.markdown(),
        "\n".join(f"- Source {n}: {text}" for n, text in enumerate(sources, 1)),
        "\n".join(f"- Differs from the paper: {x.text}" for x in stand_ins),
    ]
    return "\n\n".join(filter(None, parts)), [grid]


def _other_file(name: str) -> StandIn | None:
    """Notes a local copy whose size shows that it is not the whole set."""
    copy, size = local_copy(name), DATA_SETS[name].megabytes
    if not copy or math.isclose(copy.stat().st_size / 1e6, size or 0, rel_tol=0.03):
        return None
    return StandIn(f"{name} is your own {copy.name}, which may be a sample.")


def _text(unit: float, values: np.ndarray) -> str:
    mean, margin, _ = estimate(unit * values)
    digits = 3 if unit == 1 else 1
    return f"{mean:.{digits}f}" + f" ± {margin:.{digits}f}" * (len(values) > 1)
