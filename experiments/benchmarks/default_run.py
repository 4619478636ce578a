"""Times `credax train` over several seeds, each from nothing, and reports its success.

python -m experiments.benchmarks.default_run [--seeds=5] [--output=FILE]
"""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments.benchmarks._command import measured_run, metrics
from experiments.benchmarks._report import report

SEEDS = flags.DEFINE_integer("seeds", 5, "How many, counting from 0.", lower_bound=1)


def run(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--config.seed={seed}", f"--cache_dir={folder}/cache"
        seconds = measured_run(Path(folder, "run"), *flags)["seconds"]
        rows = [row for row in metrics(Path(folder, "run")) if "eval/success" in row]
    success = {row["step"]: round(row["eval/success"], 3) for row in rows}
    return {"seed": seed, "seconds": seconds, "success_by_step": success}


def main(argv: list[str]) -> None:
    results = {
        "jax": version("jax"),
        "runs": [run(seed) for seed in range(SEEDS.value)],
    }
    report(results)


if __name__ == "__main__":
    app.run(main)
