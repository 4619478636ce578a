"""Trains SmolLM2-135M on outside environments, and reports held-out success.

    python -m experiments.benchmarks.env_runs [--output=FILE]

A run in `--folder` is carried on. One that is `--timed` begins from an empty cache.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments.benchmarks._command import CONFIGS, commit, measured_run, metrics
from experiments.benchmarks._report import report

FOLDER = flags.DEFINE_string("folder", "runs/envs", "Where the runs are kept.")
RUNS = flags.DEFINE_list("runs", "twc:0,twc:1,twc:2,alfworld:0", "Configs and seeds.")
TIMED = flags.DEFINE_list(
    "timed", "twc:2", "Those that have the machine to themselves."
)


def run(name: str) -> dict[str, Any]:
    config, seed = name.split(":")
    folder = Path(FOLDER.value, f"{config}-{seed}")
    if not (record := folder / "usage.json").exists():
        given = [f"--config={CONFIGS}/{config}.py", f"--config.seed={seed}"]
        if name in TIMED.value:
            shutil.rmtree(folder, ignore_errors=True)
            given.append(f"--cache_dir={folder}/cache")
        usage = {"commit": commit()} | measured_run(folder / "run", *given)
        kept = usage if name in TIMED.value else {"commit": usage["commit"]}
        record.write_text(json.dumps(kept))
    rows = metrics(folder / "run")
    evaluated = [row for row in rows if "eval/success" in row]
    return {
        "config": config,
        "seed": int(seed),
        **json.loads(record.read_text()),
        "games": round(rows[0]["eval/episodes"]),
        "before_warm_start": rows[0].get("before_warm_start/success"),
        "success": {row["step"]: row["eval/success"] for row in evaluated},
        "training_success": [row["train/success"] for row in rows[1:]],
        "entropy": [round(row["train/entropy"], 3) for row in rows[1:]],
    }


def main(_: list[str]) -> None:
    report({"runs": list(map(run, RUNS.value))})


if __name__ == "__main__":
    app.run(main)
