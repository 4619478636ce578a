"""Chooses the long settings, from runs of GRPO and the oracle alone.

    python -m experiments.tables.pilot [TASK]

Of a task's candidates, it takes the one where GRPO needs the most times the oracle's
tokens to reach `TARGET`, each at its best learning rate.
"""

import math
import sys
from typing import Any

import numpy as np

from credax.compare import Arm, compare, reaching
from credax.training import Config, changed
from experiments._pages import RESULTS
from experiments._store import Store
from experiments.tables._long import CORRIDOR, LONG_HOPS

TARGET = 0.7
_CANDIDATES: dict[str, tuple[Config, list[dict[str, Any]]]] = {
    "corridor": (
        CORRIDOR.config,
        [
            {"num_locks": 8, "outcome_noise": 0.3},
            {"num_locks": 8, "outcome_noise": 0.6},
            {"num_locks": 32, "outcome_noise": 0.3},
            {"num_locks": 32, "outcome_noise": 0.6},
        ],
    ),
    "hops": (LONG_HOPS.config, [{"outcome_noise": 0.3}, {"outcome_noise": 0.6}]),
}
_UPDATES = {"grpo": 300, "oracle": 100}
_RATES = {"corridor": (1e-3, 2e-3, 4e-3), "hops": (5e-4, 1e-3)}
_SEEDS = (900, 901)


def tokens_to_target(config: Config, method: str) -> dict[str, int | None]:
    """By learning rate, on the seeds' mean curve; None if it is not reached."""
    rates = _RATES[config.task]
    arms = [Arm(f"{x}", method=method, pace=x / rates[0]) for x in rates]
    changes = {"optimizer.learning_rate": rates[0], "steps": _UPDATES[method]}
    config = changed(config, changes | {"eval.every": 10})
    found = compare(arms, config, "runs/pilot", seeds=_SEEDS, token_budget=1)
    tokens = {}
    for name, result in found.results.items():
        runs = [
            [(x["tokens"], x["value"]) for x in c] for c in result["updates"].curves
        ]
        needed = reaching(np.mean(runs, 0).tolist(), TARGET)
        tokens[name] = round(needed) if math.isfinite(needed) else None
    return tokens


def room(candidate: dict[str, Any]) -> float:
    """0 unless both reach the target."""
    grpo, oracle = (
        min(filter(None, candidate[method].values()), default=0) for method in _UPDATES
    )
    return grpo / oracle if oracle else 0


def main(tasks: list[str]) -> None:
    store = Store(RESULTS / "pilot.json", {"target": TARGET, "seeds": _SEEDS})
    for task in tasks or _CANDIDATES:
        config, candidates = _CANDIDATES[task]
        if task not in store.results:
            results = []
            for options in candidates:
                own = changed(
                    config, {f"task_options.{k}": x for k, x in options.items()}
                )
                tokens = {method: tokens_to_target(own, method) for method in _UPDATES}
                results.append({"options": options} | tokens)
            store.add({task: results})
        best = max(store.results[task], key=room)
        print(f"{task}: {best['options']}, with room of {room(best):.1f} times")


if __name__ == "__main__":
    main(sys.argv[1:])
