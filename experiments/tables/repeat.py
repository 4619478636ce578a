"""Trains one stored run of each arm again, to see whether the code still gives it.

    python -m experiments.tables.repeat NAME|all

It changes no result. Its status is 1 if any run differs.
"""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
from absl import app, logging

from credax._core.checks import InputError
from credax.training._progress import Progress
from experiments._pages import RESULTS
from experiments.tables import named
from experiments.tables._design import Table
from experiments.tables._training import Runner, Start
from experiments.tables._tuning import Runs


def repeat(tables: list[Table], folder: Path) -> Iterator[tuple[str, str]]:
    """Each arm's name, once, and what came of its first reported run."""
    for setting in {table.setting.name: table.setting for table in tables}.values():
        sharing = [table for table in tables if table.setting.name == setting.name]
        start_for = functools.cache(
            functools.partial(Start, setting, Progress(quiet=True))
        )
        for arm in {arm.name: arm for table in sharing for arm in table.arms}.values():
            run, stored = Runs(setting, arm, folder / "runs").first_reported()
            start = start_for(arm.imitation)
            if start.success(run.seed) != stored["updates"][0][2]:
                outcome = "another warm start"
            elif Runner(start, arm).run(*run, whole_curve=True) != stored:
                outcome = "another curve"
            else:
                outcome = "same"
            yield f"{setting.name}/{arm.name}", outcome
        jax.clear_caches()  # No other setting uses these programs.


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every read.
    try:
        tables = named(arguments[1:])
    except InputError as error:
        raise app.UsageError(str(error), exitcode=2) from error
    outcomes = set()
    for name, outcome in repeat(tables, RESULTS):
        print(f"{name}: {outcome}", flush=True)
        outcomes.add(outcome)
    sys.exit(outcomes != {"same"})


if __name__ == "__main__":
    app.run(main)
