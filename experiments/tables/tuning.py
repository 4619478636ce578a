"""Gives each method on Sokoban the same four runs, and writes what they choose.

    python -m experiments.tables.tuning [METHOD ...]

The runs have another seed and other held-out levels than the table's.
"""

import dataclasses
import sys
from typing import Any

from absl import app, logging

from credax import compare
from credax.papers._design import Arm
from credax.training import changed
from experiments import _store
from experiments._pages import RESULTS
from experiments.tables._puzzles import SOKOBAN, TUNING, UNTUNED

RATE, ENTROPY = "optimizer.learning_rate", "loss.entropy_weight"
_RATES, _ENTROPY = (1e-5, 1e-4), 0.03
_OTHER_LEVELS = {
    "eval.every": SOKOBAN.config.steps,
    "eval.episodes": 512,
    "task_options.eval_seeds": 512,
}
_MARGIN = 0.05  # One run cannot tell a smaller lead from luck.


def tune(arm: Arm) -> dict[str, Any]:
    """First the rate, and then the entropy bonus at that rate."""
    tried: list[dict[str, Any]] = []

    def measure(changes: dict[str, float]) -> dict[str, Any]:
        run = dataclasses.replace(arm, changes=changes)
        found = compare.compare(
            [dataclasses.replace(run, name=f"{arm.name} {[*changes.values()]}")],
            changed(SOKOBAN.shared, _OTHER_LEVELS),
            RESULTS / "comparisons" / "sokoban_tuning",
            seeds=SOKOBAN.tuning_seeds,
            token_budget=1,
        )
        [results] = found.results.values()
        tried.append(changes | {"success": results["updates"].points[0]["value"]})
        return tried[-1]

    def better(held: dict[str, Any], *others: dict[str, Any]) -> dict[str, Any]:
        best = max(others, key=lambda run: run["success"])
        return best if best["success"] > held["success"] + _MARGIN else held

    usual: Any = SOKOBAN.config.optimizer.learning_rate
    chosen = better(*(measure({RATE: x, ENTROPY: 0.0}) for x in (usual, *_RATES)))
    chosen = better(chosen, measure({RATE: chosen[RATE], ENTROPY: _ENTROPY}))
    return {"chosen": {name: chosen[name] for name in (RATE, ENTROPY)}, "tried": tried}


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in arguments[1:] or UNTUNED:
        _store.put(TUNING, name, tune(UNTUNED[name]))
        print(name, "is tuned", file=sys.stderr)


if __name__ == "__main__":
    app.run(main)
