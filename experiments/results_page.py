"""Writes `docs/results.md` from the benchmarks' files in `experiments/results`.

python -m experiments.results_page
"""

import json
from typing import Any

import numpy as np

from credax.cli._display import interval
from experiments._pages import DOCS, RESULTS, render


def page() -> str:
    def read(name: str) -> Any:
        return json.loads((RESULTS / f"{name}.json").read_bytes())

    def wilson(share: float, count: float) -> str:
        low, high = interval(np.arange(count) < round(share * count))
        return f"{share:.3f} ({low:.3f} to {high:.3f})"

    def largest_fall(by_step: dict[str, float]) -> float:
        success = np.array(list(by_step.values()))
        return (np.maximum.accumulate(success) - success).max()

    names = (
        "default_run",
        "scoring",
        "estimators",
        "estimators_newest",
        "qa_lapo_usage",
        "default_audit",
        "calculator",
        "teams_text",
        "first_error",
        "copes_memory",
        "attribution",
    )
    lines = (RESULTS / "qa_lapo.jsonl").read_text(encoding="utf-8").splitlines()
    figures = {name: read(name) for name in names}
    return render(
        "results.md",
        qa=list(map(json.loads, lines)),
        wilson=wilson,
        largest_fall=largest_fall,
        **figures,
    )


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
