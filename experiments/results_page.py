"""Writes `docs/results.md` and `docs/speed.md` from the benchmarks' files.

python -m experiments.results_page
"""

import json
from typing import Any

import numpy as np

from credax.cli._display import interval
from experiments._pages import DOCS, RESULTS, render
from experiments.benchmarks.audit_ranking import NAMES, beside_training


def pages() -> dict[str, str]:
    return {"results.md": _results(), "speed.md": _speed()}


def _read(*names: str) -> dict[str, Any]:
    return {name: json.loads((RESULTS / f"{name}.json").read_bytes()) for name in names}


def _speed() -> str:
    names = "grpo", "interfaces", "scoring", "sampling"
    files = sorted(RESULTS.glob("accelerator/*.json"))
    gpu = {path.stem: json.loads(path.read_bytes()) for path in files}
    figures = _read(*names, "episodes", "host_memory", "device_memory")
    return render("speed.md", gpu=gpu, **figures)


def _results() -> str:
    def wilson(share: float, count: float) -> str:
        low, high = interval(np.arange(count) < round(share * count))
        return f"{share:.3f} ({low:.3f} to {high:.3f})"

    def largest_fall(by_step: dict[str, float]) -> float:
        success = np.array(list(by_step.values()))
        return (np.maximum.accumulate(success) - success).max()

    figures = _read(
        "default_run",
        "estimators",
        "estimators_newest",
        "first_error",
        "attribution",
        "attribution_searches",
        "attribution_simulated",
        "attribution_alfworld",
        "attribution_trials",
        "env_runs",
    )
    return render(
        "results.md",
        wilson=wilson,
        audits={name: beside_training(name) for name in NAMES},
        largest_fall=largest_fall,
        **figures,
    )


if __name__ == "__main__":
    for name, page in pages().items():
        (DOCS / name).write_text(page, encoding="utf-8")
