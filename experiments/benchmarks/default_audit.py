"""Times `credax audit` from nothing.

python -m experiments.benchmarks.default_audit [--repeats=2] [--output=FILE]
"""

import functools
import subprocess
import sys
import tempfile

from absl import app, flags

from experiments.benchmarks._report import report, timed

REPEATS = flags.DEFINE_integer("repeats", 2, "How many runs.", lower_bound=1)


def seconds() -> int:
    command = [sys.executable, "-m", "credax", "audit", "--cache_dir=cache"]
    with tempfile.TemporaryDirectory() as folder:
        return round(
            timed(functools.partial(subprocess.check_call, command, cwd=folder))[1]
        )


def main(argv: list[str]) -> None:
    report({"seconds": [seconds() for _ in range(REPEATS.value)]})


if __name__ == "__main__":
    app.run(main)
