"""Times work, and sums up its rounds."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], Any]


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    result = np.asarray(function(*arguments))
    return result, time.perf_counter() - start


def rounds(work: Work, count: int) -> dict[str, Any]:
    """The first call, which compiles, is kept apart."""
    first, *later = (timed(work)[1] for _ in range(1 + count))
    return {"first_call_seconds": round(first, 2), "seconds": spread(later)}


def spread(values: list[float]) -> dict[str, float]:
    summary = {
        "median": statistics.median(values),
        "min": min(values),
        "max": max(values),
    }
    return {name: round(value, 2) for name, value in summary.items()}
