"""Writes the page of a work folder."""

import collections
import math
import os
import statistics
from pathlib import Path
from typing import Any

from credax._core.checks import InputError
from credax._core.environment import local_path, scheme_of, write_whole
from credax._core.pages import Page
from credax.training import Workdir, read_metrics
from credax.view._groups import sampled_groups

_PAGE = Page("credax.view", "training run")
MAX_POINTS = 500
Point = tuple[int, float | None]


def report(
    workdir: str | os.PathLike[str], output: str | os.PathLike[str] | None = None
) -> Path:
    """Writes a run's curves and sampled rollouts as one HTML file that works offline.

    The run may still be training. Only its config, metrics and saved episodes are
    read, so neither the model nor the task need be at hand. A long run is thinned, and
    the page says by how much.

    Args:
        workdir: The run's folder.
        output: A file on this machine; by default `report.html` in `workdir`. An
            existing file is replaced only if it is a run's report.

    Returns:
        The path of the file.
    """
    if output is None and scheme_of(workdir):
        raise InputError(f"{workdir} is remote; give an output file on this machine")
    folder = Workdir(workdir)
    config = folder.read_config()
    path = folder.path / "report.html" if output is None else local_path(output)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    _PAGE.check_replaceable(path)
    rows = whole_rows(folder.metrics)
    run = {
        "folder": os.fspath(workdir),
        "method": config.method,
        "task": config.task,
        "model": config.model.pretrained,
        "seed": config.seed,
        "step": rows[-1]["step"] if rows else None,
        "steps": config.steps,
        "episodes_every": config.episodes_every,
    }
    data = {"run": run, "curves": curves(rows)} | sampled_groups(folder.episodes)
    write_whole(path, _PAGE.fill(data))
    return path


def whole_rows(path: Path) -> list[dict[str, Any]]:
    """Reads the rows, without a last line that the run is still writing."""
    rows = read_metrics(path)
    for number, row in enumerate(rows, 1):
        if not (
            isinstance(row, dict)
            and isinstance(row.get("step"), int)
            and all(isinstance(x, int | float | None) for x in row.values())
        ):
            raise InputError(f"{path}, line {number}: not a step and its numbers")
    return rows


def curves(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row that lacks a metric gives it no point; one with null breaks its line."""
    found: dict[str, list[Point]] = collections.defaultdict(list)
    for row in rows:
        for name, value in row.items():
            finite = value is not None and math.isfinite(value)
            found[name].append((row["step"], value if finite else None))
    return [_curve(name, found[name]) for name in sorted(found) if name != "step"]


def _curve(name: str, points: list[Point]) -> dict[str, Any]:
    window = math.ceil(len(points) / MAX_POINTS)
    return {
        "name": name,
        "points": [
            _mean(points[i : i + window]) for i in range(0, len(points), window)
        ],
        "window": window,
        "nulls": sum(value is None for _, value in points),
    }


def _mean(points: list[Point]) -> Point:
    values = [value for _, value in points if value is not None]
    return points[-1][0], float(f"{statistics.fmean(values):.5g}") if values else None
