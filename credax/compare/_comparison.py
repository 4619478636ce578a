"""What a comparison found, as numbers and as files."""

import csv
import dataclasses
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from credax._core.checks import InputError, check_choice
from credax._core.environment import write_whole
from credax.compare._design import MEASURES, RATE, Arm, Design
from credax.compare._figure import draw
from credax.compare._grid import Grid, as_markdown
from credax.compare._statistics import (
    Estimate,
    estimate,
    has_collapsed,
    has_learnt,
    paired,
    reaching,
    value_at,
)
from credax.compare._store import Point

_FILES = (
    "table.md",
    "table.tex",
    "table.csv",
    "curves.csv",
    "curves.png",
    "curves.pdf",
)
_OF_GAIN = 0.8


@dataclasses.dataclass(frozen=True)
class Result:
    """One method's runs, at equal updates or at equal tokens.

    Attributes:
        options: Those that the grid chose.
        at_edge: The names of those that lie at an end of the grid.
        points: For each seed, its `value`, `updates`, `tokens`, `seconds` and
            metrics, after the last update within the limit.
        curves: For each seed, such a point for each evaluation.
    """

    options: dict[str, Any]
    at_edge: list[str]
    points: list[Point]
    curves: list[list[Point]]

    def values(self, name: str = "value") -> np.ndarray:
        """One for each seed."""
        return np.array([point.get(name, np.nan) for point in self.points], float)

    @property
    def at_start(self) -> np.ndarray:
        """Each seed's value before any update."""
        return np.array([curve[0]["value"] for curve in self.curves])

    @property
    def collapsed(self) -> int:
        """How many runs lost most of their best value, or skipped most updates."""
        return self._fates().count("collapsed")

    @property
    def never_learnt(self) -> int:
        """How many of the other runs never rose more than 0.05 above their start."""
        return self._fates().count("never learnt")

    def _fates(self) -> list[str]:
        def fate(curve: list[Point], end: Point) -> str:
            values = [x["value"] for x in curve if x["updates"] <= end["updates"]]
            if end.get("train/skipped", 0) > 0.5 or has_collapsed(values):
                return "collapsed"
            return "learnt" if has_learnt([*values, end["value"]]) else "never learnt"

        return list(map(fate, self.curves, self.points))


class Comparison:
    """What `compare` returns; not constructed by hand. It prints as Markdown.

    Attributes:
        results: By a method's name, and then by `updates` or `tokens`.
        token_budget: The equal tokens.
        target: The value that the tokens are counted to.
    """

    def __init__(
        self,
        design: Design,
        token_budget: int,
        results: dict[str, dict[str, Result]],
        target: float | None,
    ):
        self._design, self.token_budget, self.results = design, token_budget, results
        known = {name for x in results.values() for name in x["updates"].points[0]}
        for name in design.watched:
            check_choice("watched metric", name, sorted(known))
        baseline = results[design.arms[0].name]["updates"]
        start, end = np.median(baseline.at_start), np.median(baseline.values())
        usual = round(float(start + _OF_GAIN * max(end - start, 0)), 3)
        self.target = usual if target is None else target

    def difference(self, first: str, second: str, measure: str = "updates") -> Estimate:
        """Returns the first method's lead over the second, paired by seed."""
        return paired(*(self.results[x][measure].values() for x in (first, second)))

    def tables(self) -> dict[str, Grid]:
        """`updates`, `tokens`, `time`, `target`, and `watched` if any metric was."""
        made = {measure: self._at_equal(measure) for measure in MEASURES}
        made |= {"time": self._at_equal_time(), "target": self._to_target()}
        return made | ({"watched": self._watched()} if self._design.watched else {})

    def __str__(self) -> str:
        design = self._design
        start = self.results[design.arms[0].name]["updates"].at_start.mean()
        what = as_markdown(f"{design.metric} on {design.config.task}")
        parts = [
            f"Held-out {what}, over {len(design.seeds)} seeds; it starts at "
            f"{start:.3f}. Intervals are 95%, and differences are paired by seed."
        ]
        parts += [f"## {x.title}\n\n{x.markdown()}" for x in self.tables().values()]
        return "\n\n".join(parts)

    def _repr_markdown_(self) -> str:
        return str(self)

    def save(self, folder: Path) -> None:
        """Writes `table.md`, `.tex` and `.csv`, and `curves.csv`, `.png` and `.pdf`."""
        page = f"# Comparison\n\n{self}\n\n![Learning curves](curves.png)\n"
        latex = "\n\n".join(x.latex() for x in self.tables().values()) + "\n"
        texts = page, latex, _csv(self._summary()), _csv(self._curve_rows())
        contents = [*map(str.encode, texts), self.picture("png"), self.picture("pdf")]
        for name, content in zip(_FILES, contents, strict=True):
            write_whole(folder / name, content)

    def picture(self, kind: str = "png") -> bytes:
        """The mean learning curves, by updates and by tokens."""
        curves = {
            arm.title: [self.results[arm.name][m].curves for m in MEASURES]
            for arm in self._design.arms
        }
        limits = self._design.config.steps, self.token_budget
        return draw(curves, limits, f"held-out {self._design.metric}", kind)

    def _at_equal(self, measure: str) -> Grid:
        design, other = self._design, MEASURES[measure == "updates"]
        baseline, rows = design.arms[0], []
        for arm in design.arms:
            result = self.results[arm.name][measure]
            lead = self.difference(arm.name, baseline.name, measure)
            rows.append(
                [
                    arm.title,
                    estimate(result.values()).text(),
                    "" if arm is baseline else lead.text("+"),
                    f"{np.median(result.values()):.3f}",
                    str(result.collapsed),
                    *[str(result.never_learnt)] * design.cautious,
                    f"{result.values(other).mean():,.0f}",
                    *[_chosen(arm, result)] * bool(design.grid),
                ]
            )
        header = ["Method", "Mean", f"Difference from {baseline.title}", "Median"]
        header += ["Collapsed", *["Never learnt"] * design.cautious]
        header += [other.capitalize(), *["Chosen"] * bool(design.grid)]
        amount = design.config.steps if measure == "updates" else self.token_budget
        return Grid(f"At equal {measure}: {amount:,}", header, rows)

    def _at_equal_time(self) -> Grid:
        """Compares at the fastest method's time, which every run has reached."""
        baseline, rows = self._design.arms[0], []
        results = {name: x["updates"] for name, x in self.results.items()}
        seconds = np.min([x.values("seconds") for x in results.values()], 0)

        def values(arm: Arm) -> list[float]:
            runs = zip(results[arm.name].curves, seconds, strict=True)
            return [float(value_at(curve, "seconds", x)) for curve, x in runs]

        for arm in self._design.arms:
            lead = (
                ""
                if arm is baseline
                else paired(values(arm), values(baseline)).text("+")
            )
            each = (
                results[arm.name].values("seconds").mean() / self._design.config.steps
            )
            rows.append([arm.title, estimate(values(arm)).text(), lead, f"{each:.3g}"])
        header = ["Method", "Mean", f"Difference from {baseline.title}"]
        title = f"At equal time: {seconds.mean():,.0f} s"
        return Grid(title, [*header, "Seconds an update"], rows)

    def _tokens_needed(self, arm: Arm) -> list[float]:
        """Returns each seed's tokens to the target, if that is within the budget."""
        points = (
            [(x["tokens"], x["value"]) for x in run if x["tokens"] <= self.token_budget]
            for run in self.results[arm.name]["tokens"].curves
        )
        return [reaching(curve, self.target) for curve in points]

    def _to_target(self) -> Grid:
        rows = []
        for arm in self._design.arms:
            median = np.median(needed := self._tokens_needed(arm))
            tokens = f"{median:,.0f}" if math.isfinite(median) else "not reached"
            rows.append(
                [arm.title, tokens, f"{np.isfinite(needed).sum()} of {len(needed)}"]
            )
        header = ["Method", "Median tokens", "Runs that reached it within the budget"]
        return Grid(f"Tokens to reach {self.target:g}", header, rows)

    def _watched(self) -> Grid:
        names, rows = self._design.watched, []
        for arm in self._design.arms:
            found = map(self.results[arm.name]["updates"].values, names)
            cells = ("" if np.isnan(x).any() else estimate(x).text() for x in found)
            rows.append([arm.title, *cells])
        return Grid("Further figures, at equal updates", ["Method", *names], rows)

    def _summary(self) -> Iterable[dict[str, Any]]:
        baseline = self._design.arms[0].name
        for arm in self._design.arms:
            for measure, result in self.results[arm.name].items():
                mean, lead = (
                    estimate(result.values()),
                    self.difference(arm.name, baseline, measure),
                )
                yield {
                    "method": arm.title,
                    "equal": measure,
                    "mean": mean.mean,
                    "margin": mean.margin,
                    "difference": lead.mean,
                    "difference_margin": lead.margin,
                    "median": np.median(result.values()),
                    "collapsed": result.collapsed,
                    "never_learnt": result.never_learnt,
                    "tokens_to_target": np.median(self._tokens_needed(arm)),
                    "chosen": _chosen(arm, result),
                }

    def _curve_rows(self) -> Iterable[dict[str, Any]]:
        names = "updates", "tokens", "seconds", "value", *self._design.watched
        for arm in self._design.arms:
            for measure, result in self.results[arm.name].items():
                for seed, curve in zip(self._design.seeds, result.curves, strict=True):
                    row = {"method": arm.title, "equal": measure, "seed": seed}
                    for point in curve:
                        yield row | {name: point.get(name) for name in names}


def check_replaceable(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a folder")
    if not any((folder / "runs").glob("*/inputs.json")):
        for name in _FILES:
            if (folder / name).exists():
                raise InputError(
                    f"{folder} holds a {name} that no comparison wrote; choose another "
                    "folder"
                )


def _chosen(arm: Arm, result: Result) -> str:
    def text(name: str, value: Any) -> str:
        if name == RATE:
            value = f"{value * arm.pace:g}"
        edge = " (edge)" * (name in result.at_edge)
        name = name.removeprefix("optimizer.").removeprefix("method_options.")
        return f"{name}={value}{edge}"

    return ", ".join(text(*option) for option in result.options.items())


def _csv(rows: Iterable[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:  # A spreadsheet would run such text as a formula.
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@"))
        return f"'{value}" if is_formula else value

    listed: Sequence[dict[str, Any]] = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    writer = csv.DictWriter(text := io.StringIO(), names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(x) for name, x in row.items()} for row in listed)
    return text.getvalue()
