"""Times `credax audit` from nothing, and shows how its ranking depends on the seed.

python -m experiments.benchmarks.default_audit [--seeds=2] [--output=FILE]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments.benchmarks._report import report

SEEDS = flags.DEFINE_integer("seeds", 2, "How many, counting from 0.", lower_bound=1)


def run(seed: int) -> dict[str, Any]:
    command = [sys.executable, "-m", "credax", "audit", f"--config.seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            [*command, "--output=a.json", "--cache_dir=cache"], cwd=folder, check=True
        )
        seconds = time.perf_counter() - start
        methods = json.loads(Path(folder, "a.json").read_bytes())["methods"]
    ranking = sorted(methods, key=lambda name: -(methods[name]["gain"] or 0))
    return {"seed": seed, "seconds": round(seconds), "ranking": ranking}


def main(argv: list[str]) -> None:
    report({"runs": [run(seed) for seed in range(SEEDS.value)]})


if __name__ == "__main__":
    app.run(main)
