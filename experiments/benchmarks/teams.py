"""SHARP on MuSiQue and CCPO on GSM8K: their updates, their memory, and a kill.

    python -m experiments.benchmarks.teams --output=experiments/results/teams_text.json

Each config is trained whole, and again with a SIGKILL during its last update.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app

from credax.training import load_run
from experiments.benchmarks._report import report

CONFIGS = Path(__file__).parents[1] / "configs"
_KILL_AFTER_ROWS, _KILL_DELAY_SECONDS = 3, 3


def start(name: str, folder: Path) -> subprocess.Popen[bytes]:
    options = [f"--config={CONFIGS / name}.py", f"--workdir={folder}"]
    return subprocess.Popen([sys.executable, "-m", "credax", "train", *options])


def finish(process: subprocess.Popen[bytes]) -> int:
    """Returns its peak resident memory, in KiB."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{process.args!r} failed")
    return usage.ru_maxrss


def kill_midway(process: subprocess.Popen[bytes], folder: Path) -> int:
    """Returns the last update that it had logged."""

    def rows() -> int:
        return sum(len(p.read_bytes().splitlines()) for p in folder.glob("*.jsonl"))

    while rows() < _KILL_AFTER_ROWS and process.poll() is None:
        time.sleep(0.5)
    time.sleep(_KILL_DELAY_SECONDS)
    process.kill()
    process.wait()
    return rows() - 1


def measure(name: str, folder: Path) -> dict[str, Any]:
    peak = finish(start(name, folder / "whole"))
    killed_at = kill_midway(start(name, folder / "killed"), folder / "killed")
    peak = max(peak, finish(start(name, folder / "killed")))
    whole, resumed = load_run(folder / "whole"), load_run(folder / "killed")
    states = [
        jax.tree.leaves((run._method_state, run.policy)) for run in (whole, resumed)
    ]
    return {
        "metrics": whole.metrics,
        "peak_resident_kib": peak,
        "killed_after_update": killed_at,
        "same_metrics": whole.metrics == resumed.metrics,
        "same_state": all(map(np.array_equal, *states)),
    }


def main(_: list[str]) -> None:
    results = {}
    for name in ("qa_sharp", "gsm8k_ccpo"):
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure(name, Path(folder))
        report(results)


if __name__ == "__main__":
    app.run(main)
