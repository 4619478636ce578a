"""Times `qa_grpo.py` from the command to the end of its first update.

    python -m experiments.benchmarks.first_update --model=DIR [--output=FILE]

The warm start and evaluation are left out, so they compile nothing for the update
either. `--model` stands in for the first: the export of that config with `steps=0`.
"""

import subprocess
import sys
import tempfile
import time

from absl import app, flags

from experiments.benchmarks._command import CONFIGS
from experiments.benchmarks._race import REPEATS, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import spread

MODEL = flags.DEFINE_string("model", None, "A Hugging Face folder.", required=True)
_UNTIL_FIRST_UPDATE = """
import os
from credax.cli import main
from credax.training._loop import _Loop

advance = _Loop.advance
_Loop._evaluate = lambda *_: {}
_Loop.advance = lambda loop: advance(loop) or os._exit(0)
main()
"""


def seconds(cache: str) -> float:
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-c", _UNTIL_FIRST_UPDATE, "train"]
        command += [f"--config={CONFIGS}/qa_grpo.py", "--config.warm_start.steps=0"]
        command += [f"--config.model.pretrained={MODEL.value}"]
        start = time.perf_counter()
        subprocess.run(
            [*command, f"--workdir={workdir}", f"--cache_dir={cache}"], check=True
        )
        return time.perf_counter() - start


def main(_: list[str]) -> None:
    times: dict[str, list[float]] = {"first": [], "second": []}
    for _round in range(REPEATS.value):
        with tempfile.TemporaryDirectory() as cache:
            for taken in times.values():
                taken.append(seconds(cache))
    report(setting() | {name: spread(taken) for name, taken in times.items()})


if __name__ == "__main__":
    app.run(main)
