"""Each metric as a curve of bounded size."""

import collections
import math
import statistics
from pathlib import Path
from typing import Any

from credax._core.checks import InputError
from credax.training import read_metrics

MAX_POINTS = 500
Point = tuple[int, float | None]


def whole_rows(path: Path) -> list[dict[str, Any]]:
    """Without a last line that the run is still writing."""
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
