"""Times what a user waits for, each on a small and a large input, in a new process.

python -m experiments.benchmarks.interfaces [--output=FILE]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app

from experiments._pages import DOCS
from experiments.benchmarks._command import CONFIGS
from experiments.benchmarks._race import REPEATS, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import spread

_GRAPH = """
import credax, numpy as np
rng, shape = np.random.default_rng(0), ({}, 8, {})
states, actions = rng.integers(30, size=(2, *shape))
given = rng.random(shape), states, np.roll(states, -1, -1), actions
credax.graph_advantages(*given).block_until_ready()
"""
_SHAPLEY = "import credax; credax.shapley(lambda x: x.sum() ** 2, {}).values.tolist()"
_CHECKPOINT = """
import pathlib, tempfile, jax
from credax.training import Checkpoints
noise = jax.random.normal(jax.random.key(0), (1000, 2500))
state = [noise + n for n in range({})]
with tempfile.TemporaryDirectory() as x, Checkpoints(pathlib.Path(x)) as checkpoints:
    checkpoints.save(0, state)
"""


def jobs(folder: Path) -> dict[str, list[str]]:
    """Python's arguments for each. A job may need the files of an earlier one."""
    example = DOCS / "attribute" / "example.jsonl"
    episodes = [*map(json.loads, example.read_text().splitlines())] * 10
    numbered = (json.dumps(x | {"id": str(n)}) for n, x in enumerate(episodes))
    (many := folder / "many.jsonl").write_text("\n".join(numbered))
    toy = f"--config={CONFIGS}/corridor_tally.py", f"--cache_dir={folder}/cache"
    credax, run = ["-m", "credax"], f"--workdir={folder}/run"
    return {
        "importing JAX alone": ["-c", "import jax.numpy"],
        "`credax --help`": [*credax, "--help"],
        "`credax train --print_config`": [*credax, "train", "--print_config"],
        "`graph_advantages`, 1 group of 10 turns": ["-c", _GRAPH.format(1, 10)],
        "`graph_advantages`, 160 groups of 50": ["-c", _GRAPH.format(160, 50)],
        "`shapley`, 3 players": ["-c", _SHAPLEY.format(3)],
        "`shapley`, 18 players": ["-c", _SHAPLEY.format(18)],
        "`make run`, after its install": [*credax, "train", *toy, run],
        "`eval` of that run, 256 episodes": [*credax, "eval", run],
        "`eval`, 8,192 episodes": [*credax, "eval", run, "--config.eval.episodes=8192"],
        "a checkpoint of 10 MB": ["-c", _CHECKPOINT.format(1)],
        "a checkpoint of 1.6 GB": ["-c", _CHECKPOINT.format(160)],
        "`attribute`, 4 episodes": [*credax, "attribute", str(example)],
        "`attribute`, 40 episodes": [*credax, "attribute", str(many)],
    }


def main(_: list[str]) -> None:
    times: dict[str, list[float]] = {}
    for _round in range(REPEATS.value):
        with tempfile.TemporaryDirectory() as folder:
            for name, arguments in jobs(Path(folder)).items():
                command, start = [sys.executable, *arguments], time.perf_counter()
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                times.setdefault(name, []).append(time.perf_counter() - start)
    report(setting() | {"seconds": {name: spread(x) for name, x in times.items()}})


if __name__ == "__main__":
    app.run(main)
