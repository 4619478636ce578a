"""Runs `credax train` as a user does, and measures it from outside."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

CONFIGS = Path(__file__).parents[1] / "configs"


def measured_run(workdir: Path, *flags: str) -> dict[str, Any]:
    """Its seconds, its peak of resident memory, and the estimate that it printed."""
    command = [sys.executable, "-m", "credax", "train", f"--workdir={workdir}", *flags]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        log = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(log)
    (estimate,) = re.findall(r"estimated peak memory: ([\d.]+) GB", log)
    return {
        "seconds": round(time.perf_counter() - start),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 1),
        "estimated_gb": float(estimate),
    }


def metrics(workdir: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()))


def commit() -> str:
    command = ["git", "-C", str(CONFIGS), "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, text=True).strip()
