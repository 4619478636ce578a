"""Trains `qa_grpo.py` and `qa_lapo.py`, each seed from an empty cache, and plots them.

    python -m experiments.benchmarks.two_hop_runs [--output=FILE] [--plot=FILE]

A run that was finished and measured in `--folder` is not made again.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from absl import app, flags
from matplotlib.figure import Figure

from experiments.benchmarks._command import CONFIGS, commit, measured_run, metrics
from experiments.benchmarks._report import report

FOLDER = flags.DEFINE_string("folder", "runs/two_hops", "Where the runs are kept.")
RUNS = flags.DEFINE_list("runs", "grpo:0,grpo:1,grpo:2,lapo:0", "Methods and seeds.")
PLOT = flags.DEFINE_string("plot", None, "A PNG file for the curves.")


def run(method: str, seed: int) -> dict[str, Any]:
    folder = Path(FOLDER.value, f"{method}-{seed}")
    if not (record := folder / "usage.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # A resumed run could not be timed.
        usage = {
            "commit": commit(),
            "cores": len(os.sched_getaffinity(0)),
        } | measured_run(
            folder / "run",
            f"--config={CONFIGS}/qa_{method}.py",
            f"--config.seed={seed}",
            f"--cache_dir={folder}/cache",
        )
        record.write_text(json.dumps(usage))
    rows = metrics(folder / "run")
    spent = {name for name in rows[-1] if name.startswith("tokens/")}
    return {
        "method": method,
        "seed": seed,
        **json.loads(record.read_text()),
        "questions": round(rows[0]["eval/episodes"]),
        "exact_match": {
            row["step"]: round(row["eval/success"], 3)
            for row in rows
            if "eval/success" in row
        },
        "tokens": {n: round(sum(row[n] for row in rows[1:])) for n in sorted(spent)},
    }


def plot(runs: list[dict[str, Any]], path: str) -> None:
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for run in runs:
        steps, scores = zip(*run["exact_match"].items(), strict=True)
        style = "o-" if run["method"] == "grpo" else "s--"
        axes.plot(
            steps, scores, style, label=f"{run['method'].upper()}, seed {run['seed']}"
        )
    axes.set(
        xlabel="updates after the warm start", ylabel="held-out exact match", ylim=0
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)


def main(_: list[str]) -> None:
    named = (name.split(":") for name in RUNS.value)
    runs = [run(method, int(seed)) for method, seed in named]
    if PLOT.value:
        plot(runs, PLOT.value)
    report({"runs": runs})


if __name__ == "__main__":
    app.run(main)
