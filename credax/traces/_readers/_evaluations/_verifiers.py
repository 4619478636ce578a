"""verifiers' `results.jsonl`, and the `traces.jsonl` that has replaced it."""

import dataclasses
from collections.abc import Iterator

from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._evaluations._completions import (
    passed_over,
    read_completion,
)
from credax.traces._readers._fields import USUAL, follow
from credax.traces._readers._format import Format, Record


def _is_result(record: Record) -> bool:
    marked = "example_id" in record or isinstance(record.get("task"), str)
    return marked and record.keys() >= {"prompt", "completion", "reward"}


def _read_result(row: Record) -> Episode:
    episode = read_completion(row["prompt"], row["completion"])
    # A game has one prompt for all its tasks, and each run numbers them from 0.
    marks = [text_of(row.get("task")), episode.prompt, text_of(row.get("answer"))]
    return dataclasses.replace(episode, problem=joined(marks))


def _traces(record: Record) -> list[Record]:
    """An episode holds one for each agent that took part."""
    traces = record["traces"] if isinstance(record.get("traces"), list) else [record]
    return [x for x in traces if isinstance(x, dict) and x.keys() >= {"nodes", "task"}]


def _read_trace(trace: Record) -> Episode:
    nodes = trace["nodes"]
    start = next((n for n, node in enumerate(nodes) if node.get("sampled")), len(nodes))
    asked = [node["message"] for node in nodes[:start]]
    episode = read_completion(asked, list(_after_prompt(nodes, start)))
    scores = {}
    for name, x in (trace.get("rewards") or {}).items():
        if isinstance(x, dict):
            scores[f"rewards.{name}.score"] = x["score"] * x.get("weight", 1)
        elif x is not None:
            scores[f"rewards.{name}"] = x
    return dataclasses.replace(
        episode,
        reward=float(sum(scores.values())) if scores else None,
        problem=joined([text_of(follow(trace, "agent.name")), str(trace["task"])]),
        sources={"reward": "the weighted sum of rewards"} if scores else {},
        notes=tuple(passed_over(scores, None)) if len(scores) > 1 else (),
    )


def _after_prompt(nodes: list[Record], start: int) -> Iterator[Record]:
    """The nodes are a tree: where a history was rewritten, a branch repeats it."""
    kept: set[int] = set()
    for index, node in enumerate(nodes[start:], start):
        message = node["message"]
        if node.get("sampled") or (
            message["role"] in ("user", "tool")
            and (
                node.get("parent") in kept
                or all(message != earlier["message"] for earlier in nodes[:index])
            )
        ):
            kept.add(index)
            yield message


VERIFIERS = Format(
    name="verifiers",
    recognises=_is_result,
    read=_read_result,
    paths={
        "task": "example_id id",  # The rollouts of one example share their `id`.
        "gold": "answer info.answer info.ground_truth",
        "reward": "reward",
    },
)
VERIFIERS_TRACES = Format(
    name="verifiers",
    recognises=lambda record: any("rewards" in trace for trace in _traces(record)),
    unpack=_traces,
    read=_read_trace,
    paths={
        "id": "id",
        "task": "task.data.id task.data.idx task.key task.idx",
        "gold": " ".join(
            f"{task}.{name}"
            for task in ("task.data", "task")
            for name in USUAL["gold"].split()
        ),
    },
)
