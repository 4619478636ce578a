"""Inspect's logs: each sample's epoch is a trial."""

import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from credax._core.checks import InputError
from credax._core.environment import import_extra
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, listed, text_of, type_of
from credax.traces._readers._evaluations._completions import outcome, passed_over
from credax.traces._readers._fields import follow, number
from credax.traces._readers._format import Format, Record
from credax.traces._readers._messages import episode_of, read_messages, without_history

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = "attachment://"


def _load(path: Path) -> Iterator[Record]:
    library = import_extra("inspect_ai.log", "inspect")
    try:
        log = library.read_eval_log(str(path), format="eval")
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"it is not a whole Inspect log: {error}") from error
    head = log.model_dump(mode="json", include={"eval", "status"})
    if not log.samples:
        yield head
    for sample in log.samples or ():
        yield head | {"samples": [sample.model_dump(mode="json")]}


def _recognises(record: Record) -> bool:
    return bool(follow(record, "eval.task") and record.keys() & {"status", "samples"})


def _samples(log: Record) -> Iterator[Record]:
    if not log.get("samples"):
        raise InputError(f"the log has no samples; its status is {log.get('status')}")
    for sample in log["samples"]:
        scores = (sample.get("scores") or {}).items()
        numeric = {name: score | _numeric(score.get("value")) for name, score in scores}
        sample = attached(sample, sample.get("attachments") or {})
        yield sample | {"eval": log["eval"], "scores": numeric}


def _numeric(value: Any) -> Record:
    """Makes scores numbers, so that the user can name any of them."""
    if isinstance(value, dict):
        return {"value": {key: _numeric(x)["value"] for key, x in value.items()}}
    if isinstance(value, str) and value in _GRADES:
        return {"value": _GRADES[value], "max_value": 1.0}
    return {"value": value}


def _read(sample: Record) -> Episode:
    spec, items = sample["eval"], sample["messages"]
    messages = read_messages(list(map(usual_message, items)))
    # A sample's input may hold worked examples, or a conversation so far.
    inputs = [n for n, item in enumerate(items) if item.get("source") == "input"]
    given = [x for x in messages if (x.place or 0) <= max(inputs, default=-1)]
    episode = episode_of([*without_history(given), *messages[len(given) :]])
    scores = _scores(sample)
    reward = _main(scores, sample)
    source, answer = _answer(sample, reward.partition(".value")[0])
    asked = sample.get("input")
    said = (x["content"] if isinstance(x, dict) else x for x in listed(asked))
    target = listed(sample.get("target"))
    # With choices, the targets are the letters that must all be given.
    if sample.get("choices") and len(target) > 1:
        target = [", ".join(sorted(target))]
    gold = tuple(filter(None, map(text_of, target)))
    sources = {"gold": gold and "target", "answer": source, "reward": reward}
    run = spec.get("task_id") or spec["task"]
    return dataclasses.replace(
        episode,
        id=text_of(f"{run}/{sample['id']}/{sample.get('epoch', 1)}"),
        gold=gold,
        answer=answer,
        reward=scores.get(reward),
        task=text_of(f"{spec['task']}/{sample['id']}"),
        problem=joined(map(text_of, said)),
        sources={"task": "eval.task and id"} | {k: x for k, x in sources.items() if x},
        notes=tuple(passed_over(scores, reward)),
    )


def _scores(sample: Record) -> dict[str, float]:
    """Returns the scores by path. One scorer may give several."""
    found: dict[str, float | None] = {}
    for name, score in sample["scores"].items():
        path, value = f"scores.{name}.value", score["value"]
        if isinstance(value, dict):
            found |= {f"{path}.{key}": number(x) for key, x in value.items()}
        else:
            found[path] = number(value)
    return {path: value for path, value in found.items() if value is not None}


def _main(scores: dict[str, float], sample: Record) -> str:
    """Inspect's own headline is the first scorer's, unless the task names another."""
    headline = follow(sample, "eval.headline_metric.scorer")
    first = follow(sample, "eval.scorers.0.name") or ""
    names = (headline, first.rpartition("/")[2], *sample["scores"])
    name = next((name for name in names if name in sample["scores"]), None)
    paths = [path for path in scores if path.startswith(f"scores.{name}.value")]
    return paths[0] if len(paths) == 1 else outcome(paths)


def _answer(sample: Record, score: str) -> tuple[str, str]:
    """Returns the answer's path and its text."""
    # An agent's call of `submit` is taken out of its messages, but not of the events.
    submitted = [
        follow(event, "arguments.answer")
        for event in sample.get("events") or ()
        if event.get("event") == "tool" and event.get("function") == "submit"
    ]
    if answer := text_of(submitted[-1:]):
        return "the call of submit", answer
    answer = text_of(follow(sample, f"{score}.answer"))
    # Some scorers extract nothing, and keep the whole reply.
    reply = text_of(follow(sample, "output.completion"))
    is_whole = answer.lower() == reply.lower()
    return ("", "") if is_whole or not answer else (f"{score}.answer", answer)


INSPECT = Format(
    name="Inspect",
    recognises=_recognises,
    unpack=_samples,
    read=_read,
    suffix=".eval",
    load=_load,
)


def attached(value: Any, attachments: Record) -> Any:
    """Long texts are stored once, and referred to."""
    if isinstance(value, dict):
        return {key: attached(inner, attachments) for key, inner in value.items()}
    if isinstance(value, list):
        return [attached(inner, attachments) for inner in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def usual_message(item: Record) -> Record:
    content = [block for x in listed(item.get("content")) for block in _blocks(x)]
    if error := follow(item, "error.message") or item.get("tool_error"):
        content = [f"Error: {error}"]  # The model is shown it in place of the result.
    return {
        "role": item.get("role"),
        "content": content,
        "reasoning_content": item.get("reasoning"),
        "tool_call_id": item.get("tool_call_id"),
        "tool_calls": [
            {"id": x.get("id"), "name": x["function"], "arguments": x.get("arguments")}
            for x in item.get("tool_calls") or ()
        ],
    }


def _blocks(block: Any) -> list[Any]:
    match type_of(block):
        case "text":
            return [block["text"]]
        case "reasoning":
            key = "summary" if block.get("redacted") else "reasoning"
            text = block.get(key) or block.get("summary")
            return [{"type": "thinking", "thinking": text}]
        case "tool_use":  # A provider's own tool, whose result comes with its call.
            call = {key: block.get(key) for key in ("type", "id", "name", "arguments")}
            result = block.get("error") or block.get("result")
            return [call, {"type": "tool_result", "id": call["id"], "content": result}]
    return [block]
