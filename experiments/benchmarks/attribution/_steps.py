"""AgentProcessBench: which of an agent's searches did people call good?"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from credax.tasks._records import read_records
from credax.traces import attribute
from experiments.benchmarks.attribution import _ranking

MAX_TOKENS = 1536


def measure(source: Path, count: int, stored: Path) -> dict[str, Any]:
    records = [x for _, x in read_records(source) if len(set(_good(x))) == 2][:count]
    credits = attribute(records, output=stored, method="loo", max_tokens=MAX_TOKENS)
    rankings, labels, questions, shortened = [], [], [], 0
    for record, (episode, row) in zip(records, credits.with_episodes(), strict=True):
        turns = [turn for turn in row["turns"] if turn["scored"]]
        good = np.array([_is_good(record, turn["message"]) for turn in turns])
        if good.all() or not good.any():  # Some of its searches were not scored.
            continue
        own = {"loo, gold": np.array([turn["credit"] for turn in turns])}
        scored = tuple(episode.turns[turn["index"]] for turn in turns)
        asked = dataclasses.replace(episode, task=record["question"], turns=scored)
        rankings.append(own | _ranking.baselines(asked, len(turns)))
        labels.append(good)
        questions.append(record["query_index"])
        shortened += "shortened" in row["flags"]
    return {
        "episodes": len(rankings),
        "questions": len(set(questions)),
        "max_tokens": MAX_TOKENS,
        "shortened": shortened,
        "by": _ranking.summarise(rankings, labels, questions),
    }


def _good(record: dict[str, Any]) -> list[bool]:
    """Of each message with a search."""
    searches = (i for i, x in enumerate(record["messages"]) if x.get("tool_calls"))
    return [_is_good(record, index) for index in searches]


def _is_good(record: dict[str, Any], message: int) -> bool:
    return record["step_labels"][str(message)] == 1
