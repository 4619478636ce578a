"""Times several ways to do one job, each in a process of its own.

They take turns, so that drift in the machine hits all alike, and no library's threads
or memory count against another.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import re
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import jax
import numpy as np
from absl import flags

from credax.models._hf._pretrained import load_tokenizer
from experiments.benchmarks._timing import Work, spread, timed

REPEATS = flags.DEFINE_integer("repeats", 3, "Timed rounds.", lower_bound=1)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

T = TypeVar("T")

_work: Work  # That of this process.


def race(
    contenders: Mapping[str, Callable[[], Work]],
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Each one's figures and last result. A contender sets up, and returns its work.

    `ratio` is its time over the first contender's, round by round.
    """
    with contextlib.ExitStack() as stack:
        pools = {name: stack.enter_context(_fresh_process()) for name in contenders}
        for name, set_up in contenders.items():
            pools[name].submit(_set_up, set_up).result()
        first, *rounds = (
            {name: pool.submit(_run).result() for name, pool in pools.items()}
            for _ in range(1 + REPEATS.value)
        )
        peaks = {name: pool.submit(peak_gb).result() for name, pool in pools.items()}

    seconds = {name: np.array([r[name][1] for r in rounds]) for name in contenders}
    figures = {
        name: {
            "first_call_seconds": round(first[name][1], 2),
            "seconds": spread(times.tolist()),
            "ratio": spread((times / next(iter(seconds.values()))).tolist()),
            "peak_gb": peaks[name],
        }
        for name, times in seconds.items()
    }
    return figures, {name: result for name, (result, _) in rounds[-1].items()}


def apart(
    function: Callable[..., T],
    *arguments: Any,
    environment: Mapping[str, str] | None = None,
) -> T:
    """Calls a function in a process of its own."""
    with mock.patch.dict(os.environ, environment or {}), _fresh_process() as pool:
        return pool.submit(function, *arguments).result()


def _fresh_process() -> concurrent.futures.Executor:
    return concurrent.futures.ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn")
    )


def peak_gb() -> float:
    """Unlike `getrusage`, this leaves out the parent's peak."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kib) * 1024 / 1e9, 2)


def setting(*packages: str) -> dict[str, Any]:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[0] if cpu else "",
        "cores": os.cpu_count(),
        "jax_backend": jax.default_backend(),
        "repeats": REPEATS.value,
        "versions": {name: version(name) for name in ("jax", *packages)},
    }


def _set_up(set_up: Callable[[], Work]) -> None:
    global _work
    _work = set_up()


def _run() -> tuple[np.ndarray, float]:
    return timed(_work)


def prose() -> np.ndarray:
    tokenizer = load_tokenizer(SMOL)
    assert tokenizer is not None
    licence = (Path(__file__).parents[2] / "LICENSE").read_text(encoding="utf-8")
    return np.array(tokenizer.encode(" ".join(licence.split())))
