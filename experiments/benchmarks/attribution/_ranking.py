"""Scores rankings of an episode's turns, and the baselines that need no model."""

from typing import Any

import numpy as np

from credax.tasks._qa._retrieval import _bm25s, _terms
from credax.traces import Episode
from credax.traces._agreement import figure, first


def baselines(episode: Episode, turns: int) -> dict[str, np.ndarray]:
    """BM25 is over the episode's own turns, and is told the gold answer too."""
    texts = [f"{t.agent} {t.action} {t.observation}" for t in episode.turns[:turns]]
    index = _bm25s().BM25()
    index.index(_terms(texts), show_progress=False)
    [query] = _terms([f"{episode.task} {episode.gold[0]}"])
    return {
        "chance": np.zeros(turns),
        "earlier": -np.arange(turns),
        "later": np.arange(turns),
        "longer": np.array(list(map(len, texts))),
        "BM25": index.get_scores(query),
    }


def auroc(scores: np.ndarray, good: np.ndarray, bad: np.ndarray) -> float:
    """The share of pairs of a good and a bad turn that are in order; a tie is half."""
    return float(np.mean(np.sign(scores[good, None] - scores[bad]) + 1) / 2)


def summarise(
    rankings: list[dict[str, np.ndarray]],
    labels: list[np.ndarray],
    clusters: Any = None,
    rival: str = "BM25",
) -> dict[str, dict[str, Any]]:
    """Each ranking's figures. `labels` mark the good turns."""
    aurocs = {
        name: np.array(
            [
                auroc(x[name], good, ~good)
                for x, good in zip(rankings, labels, strict=True)
            ]
        )
        for name in rankings[0]
    }
    return {
        name: {
            "auroc": figure(values, clusters),
            f"less_{rival.lower()}": figure(values - aurocs[rival], clusters),
            "first": figure(
                [
                    first(x[name], good)
                    for x, good in zip(rankings, labels, strict=True)
                ],
                clusters,
            ),
        }
        for name, values in aurocs.items()
    }
