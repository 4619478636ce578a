"""From a toy's comparison to a small summary, and from that to its page."""

from typing import Any

import numpy as np

from credax.compare import (
    MEASURES,
    Comparison,
    Estimate,
    Grid,
    estimate,
    paired,
    reaching,
)
from credax.papers._design import Arm, Check, Claim, Recipe, Table
from credax.training import Config, Experiment, Progress, cache_folder, first_policy

Summary = dict[str, Any]  # Plain JSON values.


def summarise(table: Table, found: Comparison, checked: dict[str, Any]) -> Summary:
    """`checked` is what `run_check` gave, if the table has a check."""
    baseline = found.results[table.arms[0].name]
    oracles = [arm.name for arm in table.arms if arm.is_oracle][:1]
    values = {
        name: {measure: x[measure].values().tolist() for measure in MEASURES}
        | {"spent": x["updates"].values("tokens").tolist()}
        for name, x in found.results.items()
    }
    return {
        "start": round(float(baseline["updates"].at_start.mean()), 4),
        "episodes": round(baseline["updates"].values("eval/episodes")[0]),
        "room": [
            found.difference(x, table.arms[0].name, measure).text("+")
            for x in oracles
            for measure in MEASURES
        ],
        "values": values,
        "grids": {name: list(x) for name, x in _grids(table, found, checked).items()},
    }


def page(table: Table, summary: Summary, recipe: Recipe | None = None) -> str:
    """Writes the table's page in Markdown, without a heading."""
    setting, config = table.setting, table.setting.config
    model = config.model.pretrained or (
        f"a transformer (width {config.model.width}, layers {config.model.num_layers})"
    )
    parts = []
    if recipe:
        ours = " The formulas are our reconstruction." * recipe.reconstructed
        parts.append(
            f"This tries the claims of {recipe.citation}, and its findings hold for "
            f"this task alone. Fidelity: {recipe.fidelity}.{ours}"
        )
    start = ", from its seed's warm start" * bool(config.warm_start.steps)
    rates = ", ".join(map(str, setting.learning_rates))
    tuned = (
        f" Learning rates were chosen on {len(setting.tuning_seeds)} other seeds, from "
        f"a grid that began as {rates}."
    )
    spread = f"Intervals are 95%, over {len(setting.seeds)} seeds."
    if len(setting.seeds) == 1:
        spread = "There is one seed, so no figure has an interval."
    parts.append(
        f"Each arm trains {model} on `{config.task}`{start}, with {config.batch_size} "
        f"groups of {config.group_size} episodes an update. Success is over "
        f"{summary['episodes']} held-out episodes, and starts at "
        f"{summary['start']:.3f}. {spread}{tuned * bool(rates)}"
    )
    if room := summary["room"]:
        parts.append(
            f"The oracle's difference from {table.arms[0].label} is {room[0]} at equal "
            f"updates and {room[1]} at equal tokens."
        )
    parts.append("\n".join(f"- {note}" for note in table.notes))
    grids = (Grid(*x) for x in summary["grids"].values())
    parts += [f"## {grid.title}\n\n{grid.markdown()}" for grid in grids]
    return "\n\n".join(filter(None, parts))


def run_check(check: Check, config: Config, **options: Any) -> dict[str, list[float]]:
    """Returns each measure's mean, its margin and its number of samples."""
    (experiment := Experiment(config)).check()
    cache = cache_folder(options.get("cache_dir"), config.warm_start)
    policy = first_policy(experiment, cache, Progress(options.get("quiet", False)))
    samples = check.measure(policy, experiment.task)
    return {name: [*estimate(x)[:2], len(x)] for name, x in samples.items()}


def finding(difference: Estimate, effect: float) -> str:
    """Whether the interval is above 0, rules out `effect`, or does neither."""
    if difference.mean - difference.margin > 0:
        return "seen"
    return "not seen" if difference.mean + difference.margin < effect else "unresolved"


def _grids(table: Table, found: Comparison, checked: dict[str, Any]) -> dict[str, Grid]:
    made = {"findings": _findings(table, found)} if table.claims else {}
    made |= found.tables()
    watched = made.pop("watched", None)
    if not table.setting.timed:
        del made["time"]
    made["final"] = _savings(table, found)
    if watched:
        titles = table.setting.watched.values()
        made["watched"] = watched._replace(header=["Method", *titles])
    if table.check:
        rows = [
            [name, f"{mean:+.2f} ± {margin:.2f}", str(count)]
            for name, (mean, margin, count) in checked.items()
        ]
        made["check"] = Grid(table.check.title, ["Of", "Mean", "Samples"], rows)
    return made


def _savings(table: Table, found: Comparison) -> Grid:
    """What each run spent to get where the baseline ends, over the baseline's total."""
    baseline, rows = found.results[table.arms[0].name]["updates"], []
    target, costs = baseline.values().mean(), {"tokens": "Share of its tokens"}
    costs |= {"seconds": "Share of its time"} if table.setting.timed else {}

    def shares(arm: Arm, cost: str) -> np.ndarray:
        curves = found.results[arm.name]["updates"].curves
        spent = [
            reaching([(x[cost], x["value"]) for x in run], target) for run in curves
        ]
        return spent / baseline.values(cost)

    for arm in table.arms[1:]:
        reached = np.isfinite(shares(arm, "tokens"))
        cells = (
            estimate(shares(arm, x)).text() if reached.all() else "" for x in costs
        )
        rows.append([arm.label, f"{reached.sum()} of {len(reached)}", *cells])
    title = f"To reach {target:.3f}, where {table.arms[0].label} ends"
    return Grid(title, ["Method", "Runs that reached it", *costs.values()], rows)


def _findings(table: Table, found: Comparison) -> Grid:
    def values(claim: Claim, arm: Arm, measure: str) -> np.ndarray:
        result = found.results[arm.name][measure]
        return result.at_start if claim.at_start else result.values(claim.metric)

    rows = []
    for claim in table.claims:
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
