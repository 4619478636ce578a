"""From a comparison to its table's page: the claims, the paper's figures, the audit."""

import copy
from typing import Any

import numpy as np
import scipy.stats

from credax.audit import COLUMNS, cells
from credax.compare import MEASURES, Comparison, Estimate, Grid, estimate, paired
from experiments._pages import render
from experiments.tables._design import Arm, Claim, Paper, Table

Extras = dict[str, Any]  # The audit, the check and the machine.
_ENOUGH_TO_RANK = 8


def page(table: Table, found: Comparison, extras: Extras, curves: str) -> str:
    """The Markdown page; `curves` is the picture's path from it."""
    baseline = table.arms[0].name
    oracle = next((arm.name for arm in table.arms if arm.is_oracle), None)
    return render(
        "table.md",
        table=table,
        start=found.results[baseline]["updates"].at_start.mean(),
        episodes=round(found.results[baseline]["updates"].values("eval/episodes")[0]),
        room=oracle and {m: found.difference(oracle, baseline, m) for m in MEASURES},
        extras=extras,
        predicts=_predictions(table, found, extras) if table.audit else {},
        grids=grids(table, found, extras),
        curves=curves,
    )


def grids(table: Table, found: Comparison, extras: Extras) -> dict[str, Grid]:
    made = found.tables()
    if not table.setting.is_on_text:
        del made["time"]  # A small model's time says little.
    # The default target is on the way there; this is where the baseline ends.
    final = copy.copy(found)
    ends = found.results[table.arms[0].name]["tokens"].values()
    final.target = round(float(np.median(ends)), 3)
    grid = final.tables()["target"]
    made["final"] = grid._replace(
        title=f"{grid.title}, the baseline's median at equal tokens"
    )
    if watched := table.setting.watched:
        made["watched"] = made["watched"]._replace(header=["Method", *watched.values()])
    if table.paper:
        made["findings"] = _findings(table, table.paper, found)
    if table.paper and table.paper.figures:
        made["published"] = _published(table, table.paper, found)
    if table.check:
        rows = [
            [name, f"{mean:+.2f} ± {margin:.2f}", str(count)]
            for name, (mean, margin, count) in extras["check"].items()
        ]
        made["check"] = Grid(table.check.title, ["Of", "Mean", "Samples"], rows)
    if table.audit:
        for name, scores in _audits(extras).items():
            rows = [
                [_audited(arm), *cells(scores["methods"][arm.name])]
                for arm in table.audited_arms
            ]
            title = f"Audit under the {name} policy"
            made[name] = Grid(title, ["Method", *COLUMNS], rows)
    return made


def finding(difference: Estimate, effect: float) -> str:
    """Whether the interval is above 0, rules out `effect`, or does neither."""
    if difference.mean - difference.margin > 0:
        return "seen"
    return "not seen" if difference.mean + difference.margin < effect else "unresolved"


def _predictions(table: Table, found: Comparison, extras: Extras) -> dict[str, Any]:
    """By policy, how the audit's gains correlate with success at equal tokens."""
    made = {}
    for policy, scores in _audits(extras).items():
        gains = {name: x["gain"] for name, x in scores["methods"].items()}
        pairs = [
            (gains[arm.name], found.results[arm.name]["tokens"].values().mean())
            for arm in table.audited_arms
            if arm in table.arms and not arm.is_oracle and gains[arm.name] is not None
        ]
        if len(pairs) >= _ENOUGH_TO_RANK:
            made[policy] = len(pairs), scipy.stats.spearmanr(pairs).statistic
    return made


def _audits(extras: Extras) -> dict[str, Any]:
    return {"weak": extras["audit"], "stronger": extras["audit"]["stronger"]}


def _audited(arm: Arm) -> str:
    return arm.label + " (exact advantages)" * arm.is_oracle


def _findings(table: Table, paper: Paper, found: Comparison) -> Grid:
    def values(claim: Claim, arm: Arm, measure: str) -> np.ndarray:
        result = found.results[arm.name][measure]
        return result.at_start if claim.at_start else result.values(claim.metric)

    rows = []
    for claim in paper.claims:
        better, worse = claim.better.label, claim.worse.label
        respect = table.setting.watched.get(claim.metric)
        for measure in MEASURES[:1] if claim.at_start or respect else MEASURES:
            lead = paired(*(values(claim, arm, measure) for arm in claim[:2]))
            rows.append(
                [
                    f"{respect}: higher for {better} than for {worse}"
                    if respect
                    else f"{better} beats {worse}",
                    "warm-start steps" if claim.at_start else measure,
                    lead.text("+"),
                    f"{lead.detectable:.3f}",
                    f"{claim.effect:g}",
                    finding(lead, claim.effect),
                ]
            )
    header = ["Claim", "At equal", "Difference", "Detectable", "Worth finding"]
    return Grid("Findings on this task", [*header, "Effect"], rows)


def _published(table: Table, paper: Paper, found: Comparison) -> Grid:
    rows = [
        [
            arm.label,
            paper.figures[arm.name],
            estimate(found.results[arm.name]["updates"].values()).text(),
        ]
        for arm in table.arms
        if arm.name in paper.figures
    ]
    task = table.setting.config.task
    ours = f"Ours: a small transformer on {task}, at equal updates"
    header = ["Method", f"Published: {paper.measured}", ours]
    return Grid("Beside the published figures", header, rows)
