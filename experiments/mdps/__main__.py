"""Runs the MDPs of the counterfactual Shapley paper, and writes their page.

    python -m experiments.mdps

A run that is stopped carries on. To repeat one, delete `results/mdps.json`.
"""

from typing import Any

import numpy as np
import scipy.stats

from credax.compare import Grid
from credax.training._progress import Progress
from experiments._pages import DOCS, RESULTS, render
from experiments._store import Store
from experiments.mdps._studies import STUDIES, Study

_PUBLISHED = ["Published", "1,000", "100%", "", "about 58%", "about 5%", ""]


def grids(results: dict[str, Any]) -> dict[str, Grid]:
    made: dict[str, Grid] = {}
    for study in STUDIES:
        grid = made.setdefault(
            study.task, Grid(study.task, ["Setting", "Runs", *study.agents], [])
        )
        cells = (_cell(study, results[study.name(agent)]) for agent in study.agents)
        grid.rows.append([study.label, f"{study.runs:,}", *cells])
    made["fork"].rows.insert(0, _PUBLISHED)
    return made


def page(results: dict[str, Any]) -> str:
    return render("mdps.md", grids=grids(results))


def _cell(study: Study, converged: list[int]) -> str:
    updates = np.array(converged)
    test = scipy.stats.binomtest(int((updates > 0).sum()), len(updates))
    low, high = test.proportion_ci(method="wilson")
    taken = np.where(updates > 0, updates * study.per_update, study.budget).mean()
    return f"{test.statistic:.0%} ({low:.0%}-{high:.0%}); {taken:,.0f}"


def main() -> None:
    store = Store(RESULTS / "mdps.json", {})
    missing = [
        (study, agent)
        for study in STUDIES
        for agent in study.agents
        if study.name(agent) not in store.results
    ]
    for number in Progress(quiet=False).track("mdps", 0, len(missing)):
        study, agent = missing[number - 1]
        store.add({study.name(agent): study.run(agent)})
    latex = "\n\n".join(grid.latex() for grid in grids(store.results).values())
    (RESULTS / "mdps.tex").write_text(latex + "\n", encoding="utf-8")
    (DOCS / "tables/mdps.md").write_text(page(store.results), encoding="utf-8")
    print(DOCS / "tables/mdps.md")


if __name__ == "__main__":
    main()
