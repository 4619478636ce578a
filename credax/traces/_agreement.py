"""Scores a method's credit against people's labels, beside the simple rules."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credax._core.checks import InputError
from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers import follow, number
from credax.traces._scorer import Row

_RESAMPLES = 10_000
_BY_TURN = "turn:"


class Figure(NamedTuple):
    """A mean over episodes, with its 95% interval from resampling whole tasks."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.2f} ({self.low:.2f} to {self.high:.2f})"


class Agreement(NamedTuple):
    """How well each ranking of turns agrees with the labels. Ties fall at random.

    Attributes:
        labelled: How many episodes have turns with unlike labels.
        episodes: How many of those the method scored. The figures are of these.
        found: By ranking, how often its worst turn has the episode's worst label.
        auroc: How often it puts a better-labelled turn above a worse one.
    """

    labelled: int
    episodes: int
    found: dict[str, Figure]
    auroc: dict[str, Figure]


def agreement(results: Iterable[tuple[Episode, Row]], field: str) -> Agreement:
    found, aurocs = collections.defaultdict(list), collections.defaultdict(list)
    tasks, labelled = [], 0
    for episode, row in results:
        labels = labels_of(episode, field)
        scored = list(labels)
        truth = np.array([labels[index] for index in scored])
        if len(set(truth)) < 2:
            continue
        labelled += 1
        if not row["turns"]:
            continue
        tasks.append(episode.task or episode.id)
        rankings = {row["settings"]["method"]: _worth(row)} | simple_rules(episode)
        for name, worth in rankings.items():
            found[name].append(first(-worth[scored], truth == truth.min()))
            aurocs[name].append(auroc(worth[scored], truth))
    return Agreement(
        labelled,
        len(tasks),
        *({k: figure(x, tasks) for k, x in each.items()} for each in (found, aurocs)),
    )


def simple_rules(episode: Episode) -> dict[str, np.ndarray]:
    """Returns baselines, each named for the turn that it blames."""
    places = np.arange(len(episode.turns))
    return {
        "any turn": np.zeros(len(places)),
        "first turn": places,
        "last turn": -places,
        "longest turn": -np.array([len(turn.action) for turn in episode.turns]),
    }


def check_labels(episodes: Iterable[Episode], field: str) -> None:
    """Checks, before any long work, that most labels name a turn."""
    placed = [bool(labels_of(x, field)) for x in episodes if _raw(x, field) is not None]
    if not placed:
        raise InputError(f"no record has {field!r}, the field for labels")
    if 2 * sum(placed) < len(placed):
        raise InputError(
            f"most labels in {field!r} name no agent's message; if they count turns "
            f"from 0, use --labels={_BY_TURN}{field.removeprefix(_BY_TURN)}"
        )


def labels_of(episode: Episode, field: str) -> dict[int, float]:
    """Reads labels by turn, higher being better, or a wrong step's index."""
    raw, turns = parsed(_raw(episode, field)), range(len(episode.turns))
    places = [turn.message for turn in episode.turns]
    by_turn = field.startswith(_BY_TURN) or None in places
    if by_turn or (isinstance(raw, list) and len(raw) == len(turns)):
        places = list(turns)
    if isinstance(raw, list | dict):
        pairs = raw.items() if isinstance(raw, dict) else enumerate(raw)
        given = {number(place): number(label) for place, label in pairs}
        return {t: x for t in turns if (x := given.get(places[t])) is not None}
    wrong = None if isinstance(raw, bool) else number(raw)
    return {t: float(places[t] != wrong) for t in turns} if wrong in places else {}


def first(scores: np.ndarray, wanted: np.ndarray) -> float:
    """The chance that a wanted turn has the highest score."""
    return float(wanted[scores == scores.max()].mean())


def auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    pairs = labels[:, None] > labels
    return float((np.sign(scores[:, None] - scores)[pairs] + 1).mean() / 2)


def figure(values: Sequence[float] | np.ndarray, clusters: Any = None) -> Figure:
    names = np.arange(len(values)) if clusters is None else clusters
    _, cluster, sizes = np.unique(names, return_inverse=True, return_counts=True)
    sums, draw = np.bincount(cluster, values), np.random.default_rng(0).integers
    drawn = (draw(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    ends = np.quantile([sums[x].sum() / sizes[x].sum() for x in drawn], [0.025, 0.975])
    return Figure(*np.round([np.mean(values), *ends], 4).tolist())


def _raw(episode: Episode, field: str) -> Any:
    return follow(episode.record, field.removeprefix(_BY_TURN))


def _worth(row: Row) -> np.ndarray:
    """The credit, with any blamed turn last. A turn that was not scored has 0."""
    worth = np.array([turn["credit"] for turn in row["turns"]])
    if blame := row.get("blame"):
        worth[blame["index"]] = worth.min() - 1
    return worth
