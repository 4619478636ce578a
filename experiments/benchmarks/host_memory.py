"""The peak memory of `credax train` with SmolLM2-135M, beside the estimate it prints.

    python -m experiments.benchmarks.host_memory [--output=FILE]

Each run makes one GRPO update of all weights, with room for 4,000 tokens an episode.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from absl import app

from experiments.benchmarks._command import measured_run
from experiments.benchmarks._drill import Drill
from experiments.benchmarks._race import SMOL
from experiments.benchmarks._report import report

LENGTH = 4000
BATCHES = ((64, 8, 20), (1, 2, LENGTH))  # Groups, their size, and the tokens in use.


def run(groups: int, group_size: int, used: int) -> dict[str, Any]:
    task = Drill(vocab_size=49_152, prompt=used - 4, written=4, spare=LENGTH - used)
    options = {f"task_options.{n}": x for n, x in dataclasses.asdict(task).items()}
    options |= {"task": f"{Drill.__module__}:Drill", "method": "grpo", "steps": 1}
    options |= {"batch_size": groups, "group_size": group_size, "eval.episodes": 1}
    options |= {"model.pretrained": SMOL, "warm_start.steps": 0}
    with tempfile.TemporaryDirectory() as folder:
        flags = (f"--config.{name}={value}" for name, value in options.items())
        usage = measured_run(Path(folder), *flags)
    return {"episodes": groups * group_size, "used": used} | usage


def main(_: list[str]) -> None:
    report({"length": LENGTH, "runs": [run(*batch) for batch in BATCHES]})


if __name__ == "__main__":
    app.run(main)
