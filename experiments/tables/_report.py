"""From a table's raw numbers to its grids, its page and its learning curves."""

from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from credax.audit._format import COLUMNS, cells
from experiments._pages import render
from experiments.tables._design import MEASURES, Arm, Paper, Table
from experiments.tables._grid import Grid
from experiments.tables._statistics import Estimate, estimate, finding, paired

Raw = dict[str, Any]


def page(table: Table, raw: Raw, curves: str) -> str:
    """The Markdown page; `curves` is the picture's path from it."""
    oracle = next(arm for arm in table.arms if arm.is_oracle)
    leads = {
        m: paired(_success(raw, oracle, m), _success(raw, table.arms[0], m))
        for m in MEASURES
    }
    return render(
        "table.md",
        table=table,
        room={measure: _interval(lead, "+") for measure, lead in leads.items()},
        has_room=leads["updates"].mean > 0,
        raw=raw,
        grids=grids(table, raw),
        curves=curves,
    )


def latex(table: Table, raw: Raw) -> str:
    return "\n\n".join(grid.latex() for grid in grids(table, raw).values()) + "\n"


def grids(table: Table, raw: Raw) -> dict[str, Grid]:
    made = {measure: _training(table, raw, measure) for measure in MEASURES}
    if table.setting.watched:
        made["watched"] = _watched(table, raw)
    if table.paper:
        made |= {"findings": _findings(table, table.paper, raw)}
    if table.paper and table.paper.figures:
        made |= {"published": _published(table, table.paper, raw)}
    if table.check:
        rows = [
            [name, f"{mean:+.2f} ± {margin:.2f}", str(count)]
            for name, (mean, margin, count) in raw["check"].items()
        ]
        made["check"] = Grid(table.check.title, ["Of", "Mean", "Samples"], rows)
    if table.audit:
        for name, scores in (
            ("weak", raw["audit"]),
            ("stronger", raw["audit"]["stronger"]),
        ):
            rows = [
                [_label(arm, exact=True), *cells(scores["methods"][arm.name])]
                for arm in table.audited_arms
            ]
            made[name] = Grid(
                f"Audit under the {name} policy", ["Method", *COLUMNS], rows
            )
    return made


def draw_curves(table: Table, raw: Raw, path: Path) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for column, (axes, measure) in enumerate(zip(panels, MEASURES, strict=True)):
        for index, arm in enumerate(table.arms):
            points = raw["arms"][arm.name][measure]["mean_curve"]
            axes.plot(
                [point[column] for point in points],
                [point[2] for point in points],
                color="black" if arm.is_oracle else colormaps["tab10"](index % 10),
                linestyle=("-", "--", ":")[index // 10 % 3],
                label=_label(arm).replace("$", r"\$"),
            )
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(xlabel="updates", ylabel="held-out success, mean over seeds")
    panels[1].set(xlabel="model tokens")
    panels[1].locator_params(axis="x", nbins=5)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside right center",
        frameon=False,
    )
    figure.savefig(path, dpi=100)


def _label(arm: Arm, *, exact: bool = False) -> str:
    if not arm.is_oracle:
        return arm.label
    return f"{arm.label} ({'exact advantages' if exact else 'labels'})"


def _success(raw: Raw, arm: Arm, measure: str) -> list[float]:
    return raw["arms"][arm.name][measure]["success"]


def _interval(value: Estimate, sign: str = "") -> str:
    return f"{value.mean:{sign}.3f} ± {value.margin:.3f}"


def _training(table: Table, raw: Raw, measure: str) -> Grid:
    baseline, rates, rows = table.arms[0], raw["learning_rates"], []
    for arm in table.arms:
        result, success = raw["arms"][arm.name][measure], _success(raw, arm, measure)
        lead = paired(success, _success(raw, baseline, measure))
        updates, tokens, *_ = result["mean_curve"][-1]
        rows.append(
            [
                _label(arm),
                _interval(estimate(success)),
                "" if arm is baseline else _interval(lead, "+"),
                "" if arm is baseline else f"{lead.detectable:.3f}",
                f"{result['rate'] * arm.pace:g}"
                + " (edge)"
                * (len(rates) > 1 and result["rate"] in (min(rates), max(rates))),
                f"{updates:.0f}" if measure == "tokens" else f"{tokens:,.0f}",
            ]
        )
    amount = raw["token_budget"] if measure == "tokens" else raw["config"]["steps"]
    header = ["Method", "Success", f"Less {baseline.label}'s", "Detectable"]
    header += ["Learning rate", "Updates" if measure == "tokens" else "Tokens spent"]
    return Grid(f"At equal {measure}: {amount:,}", header, rows)


def _watched(table: Table, raw: Raw) -> Grid:
    titles = table.setting.watched
    rows = []
    for arm in table.arms:
        result = raw["arms"][arm.name]["updates"]
        figures = [
            _interval(estimate(result[n])) if n in result else "" for n in titles
        ]
        rows.append([_label(arm), *figures])
    return Grid("Further figures, at equal updates", ["Method", *titles.values()], rows)


def _findings(table: Table, paper: Paper, raw: Raw) -> Grid:
    rows = []
    for claim in paper.claims:
        name = "success_at_start" if claim.at_start else claim.metric
        respect = table.setting.watched.get(claim.metric)
        for measure in MEASURES[:1] if claim.at_start or respect else MEASURES:
            lead = paired(*(raw["arms"][arm.name][measure][name] for arm in claim[:2]))
            rows.append(
                [
                    f"{claim.better.label} beats {claim.worse.label}"
                    if respect is None
                    else f"{respect}: higher for {claim.better.label} than for "
                    f"{claim.worse.label}",
                    "warm-start steps" if claim.at_start else measure,
                    _interval(lead, "+"),
                    f"{lead.detectable:.3f}",
                    f"{claim.effect:g}",
                    finding(lead, claim.effect),
                ]
            )
    header = [
        "Claim",
        "At equal",
        "Difference",
        "Detectable",
        "Worth finding",
        "Effect",
    ]
    return Grid("Findings on this task", header, rows)


def _published(table: Table, paper: Paper, raw: Raw) -> Grid:
    rows = [
        [
            arm.label,
            paper.figures[arm.name],
            _interval(estimate(_success(raw, arm, "updates"))),
        ]
        for arm in table.arms
        if arm.name in paper.figures
    ]
    ours = f"Ours: a small transformer on {raw['config']['task']}, at equal updates"
    return Grid(
        "Beside the published figures",
        ["Method", f"Published: {paper.measured}", ours],
        rows,
    )
