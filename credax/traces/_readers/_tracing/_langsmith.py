"""LangSmith's runs, as its SDK, its command line and its bulk export write them."""

import dataclasses
from collections.abc import Iterator

from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Record
from credax.traces._readers._payloads import (
    request_messages,
    response_messages,
    result_messages,
)
from credax.traces._readers._tracing._spans import rewarded
from credax.traces._readers._tracing._steps import Step, read_steps, tool_step, word


def _recognises(record: Record) -> bool:
    return "run_type" in record and bool(record.keys() & {"inputs", "trace_id"})


def _runs(run: Record) -> Iterator[Record]:
    """A run that was fetched with its children holds them."""
    own = word(run, "id run_id")
    trace = word(run, "trace_id parent_run_ids.0 parent_run_id") or own
    tables = {key: parsed(run.get(key)) for key in ("extra", "feedback_stats")}
    yield run | tables | {"id": own, "trace_id": trace}
    for child in run.get("child_runs") or ():
        parent = word(child, "parent_run_id") or own
        yield from _runs(child | {"trace_id": trace, "parent_run_id": parent})


def _read(runs: list[Record]) -> Episode | None:
    # In place, so that a path that starts with `0.` leads to the root run.
    runs.sort(key=lambda run: bool(word(run, "parent_run_id")))
    root = runs[0]
    if not (episode := read_steps(root["trace_id"], list(map(_step, runs)))):
        return None
    if example := word(root, "reference_example_id"):
        sources = {"task": "0.reference_example_id"}
        episode = dataclasses.replace(
            episode, task=example, problem=example, sources=sources
        )
    feedback = (root["feedback_stats"] or {}).items()
    scores = {name: follow(stats, "avg") for name, stats in feedback}
    return rewarded(episode, scores, "0.feedback_stats.{}.avg")


def _step(run: Record) -> Step:
    step = Step(
        id=run["id"],
        parent=word(run, "parent_run_id"),
        start=word(run, "start_time dotted_order"),
        end=word(run, "end_time"),
        agent=word(run, "extra.metadata.lc_agent_name"),
    )
    outputs = run.get("outputs")
    if run["run_type"] == "tool":
        call = word(run, "extra.tool_call_id extra.metadata.tool_call_id")
        result = result_messages(outputs or run.get("error"), call)
        return tool_step(step, word(run, "name"), run.get("inputs"), result)
    if run["run_type"] not in ("llm", "chat_model"):
        return step
    return dataclasses.replace(
        step,
        kind="model",
        shown=request_messages(run.get("inputs")),
        output=[] if run.get("error") else response_messages(outputs),
    )


LANGSMITH = Format(
    name="LangSmith",
    recognises=_recognises,
    unpack=_runs,
    episode_key=lambda run: run["trace_id"],
    read=_read,
)
