"""Runs the MDPs of the counterfactual Shapley paper, and writes their page.

    python -m experiments.mdps

A run that is stopped carries on. To repeat one, delete `results/mdps.json`.
"""

from credax.training._progress import Progress
from experiments._pages import DOCS, RESULTS
from experiments._store import Store
from experiments.mdps import _page
from experiments.mdps._studies import STUDIES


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
    latex = "\n\n".join(grid.latex() for grid in _page.grids(store.results).values())
    (RESULTS / "mdps.tex").write_text(latex + "\n", encoding="utf-8")
    (DOCS / "tables/mdps.md").write_text(_page.page(store.results), encoding="utf-8")
    print(DOCS / "tables/mdps.md")


if __name__ == "__main__":
    main()
