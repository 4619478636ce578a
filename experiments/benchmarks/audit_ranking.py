"""Audits the leaderboards' tasks, each on a twentieth of its comparison's tokens.

python -m experiments.benchmarks.audit_ranking [TABLE ...]

`docs/results.md` sets the audit's order of the methods beside their order in training.
"""

import dataclasses
import itertools
from typing import Any

import numpy as np
from absl import app, logging
from scipy import stats

from credax.audit import sampled_audit
from credax.papers._design import Table
from experiments import _store
from experiments._pages import RESULTS
from experiments.benchmarks._command import commit
from experiments.tables import TABLES
from experiments.tables._report import summary_file

NAMES = ("corridor", "hops_long", "sokoban", "two_hops")
_FILE = RESULTS / "audits.json"
_SHARE = 1 / 20


def measure(table: Table) -> dict[str, Any]:
    """A row that differs from another only in its learning rate is left out."""
    values = _store.read(summary_file(table.name))["values"]
    arms = [arm for arm in table.arms if not arm.name.endswith("_slowed")]
    budget = round(_SHARE * sum(sum(values[arm.name]["spent"]) for arm in arms))
    methods, config = (
        {arm.name: arm.build() for arm in arms},
        table.setting.with_files(),
    )
    audits = {}
    for seed in range(1 if table.setting.is_on_text else 3):
        seeded = dataclasses.replace(config, seed=seed)
        found = sampled_audit(seeded, methods, tokens=budget).to_dict()
        spent = {name: found["settings"][name] for name in ("seconds", "tokens")}
        audits[seed] = {x: found[x] for x in ("verdict", "task", "methods")} | spent
    return {"commit": commit(), "budget": budget, "audits": audits}


def beside_training(name: str) -> list[dict[str, Any]]:
    """For each stored audit of a table, how its order holds up at equal tokens."""
    stored, values = _store.read(_FILE)[name], _store.read(summary_file(name))["values"]
    trained = {arm: np.array(x["tokens"]) for arm, x in values.items()}
    spent = sum(sum(x["spent"]) for x in values.values())

    def lead(first: str, second: str) -> tuple[float, float]:
        """With half its 95% interval, over paired seeds."""
        leads = trained[first] - trained[second]
        return leads.mean(), stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)

    def row(seed: str, audit: dict[str, Any]) -> dict[str, Any]:
        scores = {arm: x["at_equal_tokens"] for arm, x in audit["methods"].items()}
        scores = {arm: x for arm, x in scores.items() if x is not None}
        leads = {pair: lead(*pair) for pair in itertools.permutations(scores, 2)}
        apart = [pair for pair, (mean, error) in leads.items() if mean > error]
        means = [trained[arm].mean() for arm in scores]
        verdict = audit["verdict"]
        return audit | {
            "commit": stored["commit"],
            "seed": seed,
            "ranked": len(scores),
            "correlation": stats.spearmanr([*scores.values()], means).statistic,
            "apart": len(apart),
            "in_order": sum(scores[better] > scores[worse] for better, worse in apart),
            "lead": lead(verdict, "grpo") if verdict in trained else None,
            "share": audit["tokens"] / spent,
        }

    return [row(*item) for item in stored["audits"].items()]


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in arguments[1:] or NAMES:
        _store.put(_FILE, name, measure(TABLES[name]))


if __name__ == "__main__":
    app.run(main)
