"""One arm's runs: which it still lacks, and which options they favour."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

from credax._core.checks import check_choice
from credax.compare._comparison import Result
from credax.compare._design import MEASURES, RATE, Arm, Design
from credax.compare._statistics import lower_bound
from credax.compare._store import Folder, Point, Record, Wanted, mark

_WIDENINGS = 3
_RISK = 0.25  # That another seed fares as the tuning seeds did at the next higher rate.
_NEAR_TIE = 0.05  # As a share of the best setting's gain.

Options = dict[str, Any]
Values = dict[str, list[Any]]


class Tuning:
    """Options are chosen on the tuning seeds, for each measure apart."""

    def __init__(self, design: Design, arm: Arm, folder: Folder):
        self.arm, self.folder, self._design = arm, folder, design
        self.budget: int | None = None

    def wanted(self) -> list[Wanted]:
        """The tuning runs that are missing; after those, the runs to be reported."""
        grid, missing = self._widest()
        if missing:
            return missing
        best = {measure: self._best(grid, measure) for measure in MEASURES}
        return [
            run
            for n, point in enumerate(best.values())
            if point not in list(best.values())[:n]
            for run in self._lacking(
                point, self._design.seeds, [m for m in best if best[m] == point]
            )
        ]

    def missing(self) -> int:
        """Estimates the number of runs."""
        wanted, seeds = self.wanted(), self._design.seeds
        return len(wanted) + len(seeds) * any(x.seed not in seeds for x in wanted)

    def result(self, measure: str) -> Result:
        grid = self._widest()[0]
        point = self._best(grid, measure)
        records = self._records(point, self._design.seeds)
        return Result(
            options=point,
            at_edge=[name for name in grid if _edge(grid[name], point[name])],
            points=[self._end(record, measure) for record in records],
            curves=[list(map(self._valued, record.curve)) for record in records],
        )

    def _widest(self) -> tuple[Values, list[Wanted]]:
        """The grid as far as it has been widened, and the runs that it lacks."""
        grid, seeds = self._design.grid_of(self.arm), self._design.tuning_seeds
        for widenings in range(_WIDENINGS + 1):
            tuned = _points(grid) if len(_points(grid)) > 1 else []
            missing = [run for x in tuned for run in self._lacking(x, seeds, MEASURES)]
            if missing or widenings == _WIDENINGS:
                break
            grid = {name: self._widened(grid, name) for name in grid}
        return grid, missing

    def _widened(self, grid: Values, name: str) -> list[Any]:
        """A learning rate whose best is an end gets one more, as far again."""
        if not name.endswith("learning_rate") or len(set(grid[name])) < 2:
            return grid[name]
        rates, more = sorted(set(grid[name])), []
        for measure in MEASURES:
            scores = [
                max(self._score(x, measure) for x in _points(grid | {name: [rate]}))
                for rate in rates
            ]
            if scores[0] > max(scores[1:]):
                more.append(rates[0] ** 2 / rates[1])
            if scores[-1] > max(scores[:-1]) and rates[-2]:
                more.append(rates[-1] ** 2 / rates[-2])
        return sorted({*rates, *(float(f"{x:.3g}") for x in more if 0 < x <= 1)})

    def _best(self, grid: Values, measure: str) -> Options:
        if len(points := _points(grid)) == 1:
            return points[0]
        if not self._design.cautious:
            return max(points, key=lambda point: self._score(point, measure))
        scored = [(self._cautious_score(grid, x, measure), x) for x in points]
        top, best = max(scored, key=lambda pair: pair[0])
        records = self._records(best, self._design.tuning_seeds)
        start = statistics.fmean(self._valued(x.curve[0])["value"] for x in records)
        enough = top - _NEAR_TIE * max(top - start, 0)
        near = [pair for pair in scored if not pair[0] < enough]
        return min(near, key=lambda pair: (pair[1].get(RATE, 0), -pair[0]))[1]

    def _cautious_score(self, grid: Values, point: Options, measure: str) -> float:
        """The last rate before training breaks often breaks on other seeds."""
        own = lower_bound(self._values(point, measure))
        if not (higher := [x for x in grid.get(RATE, ()) if x > point[RATE]]):
            return own
        beyond = lower_bound(self._values(point | {RATE: min(higher)}, measure))
        return own - _RISK * max(0, own - beyond)

    def _score(self, point: Options, measure: str) -> float:
        return statistics.fmean(self._values(point, measure))

    def _values(self, point: Options, measure: str) -> list[float]:
        records = self._records(point, self._design.tuning_seeds)
        return [self._end(record, measure)["value"] for record in records]

    def _records(self, point: Options, seeds: Sequence[int]) -> list[Record]:
        found = (self.folder.read(self.folder.file(point, seed)) for seed in seeds)
        return [record for record in found if record]

    def _lacking(
        self, point: Options, seeds: Sequence[int], measures: Sequence[str]
    ) -> list[Wanted]:
        runs = []
        for seed in seeds:
            path = self.folder.file(point, seed)
            if self._unmeasured(self.folder.read(path), measures):
                record = self.folder.read(path, afresh=True)  # Another process's.
                if left := self._unmeasured(record, measures):
                    runs.append(Wanted(self.arm, point, seed, left, path))
        return runs

    def _unmeasured(
        self, record: Record | None, measures: Sequence[str]
    ) -> tuple[str, ...]:
        return tuple(
            x for x in measures if not record or mark(x, self.budget) not in record.at
        )

    def _valued(self, point: Point) -> Point:
        held_out = [x.removeprefix("eval/") for x in point if x.startswith("eval/")]
        check_choice("metric", self._design.metric, held_out)
        return point | {"value": point[f"eval/{self._design.metric}"]}

    def _end(self, record: Record, measure: str) -> Point:
        return self._valued(record.at[mark(measure, self.budget)])


def _points(grid: Values) -> list[Options]:
    return [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]


def _edge(values: list[Any], value: Any) -> bool:
    are_numbers = all(type(x) in (int, float) for x in values)
    return are_numbers and len(values) > 1 and value in (min(values), max(values))
