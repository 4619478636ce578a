"""Times a benchmark's work, prints its figures, and saves them if asked."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    result = np.asarray(function(*arguments))
    return result, time.perf_counter() - start


def spread(values: list[float]) -> dict[str, float]:
    summary = {
        "median": statistics.median(values),
        "min": min(values),
        "max": max(values),
    }
    return {name: round(value, 2) for name, value in summary.items()}


def report(results: dict[str, Any]) -> None:
    text = json.dumps(results, indent=2)
    print(text)
    if OUTPUT.value:
        Path(OUTPUT.value).write_text(text + "\n")
