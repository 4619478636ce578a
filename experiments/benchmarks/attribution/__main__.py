"""Measures the accuracy of `credax attribute` on public logs.

    python -m experiments.benchmarks.attribution \
        --output=experiments/results/attribution.json

A run that is stopped carries on from `--folder`.
"""

import os
from pathlib import Path

from absl import app, flags

from experiments.benchmarks._report import report
from experiments.benchmarks.attribution import (
    _failures,
    _paragraphs,
    _planted,
    _searches,
    _simulated,
    _trials,
)

DATA = flags.DEFINE_string(
    "data", os.environ.get("CREDAX_DATA", "data"), "The folder of data sets."
)
FOLDER = flags.DEFINE_string("folder", "runs/attribution", "For the episodes' credit.")
EPISODES = flags.DEFINE_integer("episodes", None, "In place of each set's number.")
SETS = {
    "hotpotqa": (_paragraphs.measure, "hotpotqa/dev_a.json", 50),
    "2wiki": (_paragraphs.measure, "2wikimultihopqa/dev.json", 30),
    "searches": (_searches.measure, "", 60),
    "who_and_when": (_failures.measure, "who_and_when", 50),
    "tau_bench": (_trials.measure, "tau_bench/gpt-4o-airline.json.gz", 160),
    "alfworld": (_planted.measure, "alfworld/games.tar.xz", 13),
    "simulated": (lambda _, runs, __: _simulated.measure(runs), "", 200),
}
CHOSEN = flags.DEFINE_multi_enum("sets", list(SETS), list(SETS), "May be repeated.")


def main(_: list[str]) -> None:
    folder, results = Path(FOLDER.value), {}
    folder.mkdir(parents=True, exist_ok=True)
    for name in CHOSEN.value:
        measure, source, count = SETS[name]
        stored = folder / f"{name}.jsonl"
        count = EPISODES.value or count
        results[name] = measure(Path(DATA.value, source), count, stored)
    report(results)


if __name__ == "__main__":
    app.run(main)
