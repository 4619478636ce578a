"""A model's call is a turn, and its results are what the next call was shown."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined
from credax.traces._readers._fields import follow
from credax.traces._readers._messages import Message, episode_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """A span, a run or an observation.

    Attributes:
        agent: The name that it gives to the calls at and below it.
        shown: A model's input.
        output: A model's reply, or a tool's result.
    """

    id: str
    parent: str
    start: str
    end: str
    kind: Literal["model", "tool", "agent", "other"] = "other"
    agent: str = ""
    shown: Sequence[Message] = ()
    output: Sequence[Message] = ()


def first(record: Any, paths: str) -> Any:
    found = (follow(record, path) for path in paths.split())
    return next((value for value in found if value not in (None, "", [], {})), None)


def word(record: Any, paths: str) -> str:
    """An id, a name or a time, as text. A table's empty cell is NaN."""
    value = first(record, paths)
    return "" if value is None or value != value else str(value)


def read_steps(trace: str, steps: Sequence[Step]) -> Episode | None:
    if not any(step.kind in ("model", "agent") for step in steps):
        return None  # A service's other work.
    by_id = {step.id: step for step in steps if step.id}
    messages: list[Message] = []
    results: list[Message] = []
    for step in _distinct(steps, by_id):
        if step.kind == "tool":
            results += step.output
            if messages:  # Some agents' calls are plain text.
                messages[-1] = messages[-1]._replace(calls=True)
            continue
        shown = _news(step.shown, messages, results) if messages else step.shown
        names = (x.agent for x in (step, *_above(step, by_id)))
        messages += [*shown, *_one_turn(step.output, next(filter(None, names), ""))]
        results = []
    if not messages:
        raise InputError(
            f"trace {trace} has no span with a model's messages; was it recorded "
            "without their content?"
        )
    return dataclasses.replace(episode_of(messages + results, "spans"), id=trace)


def _distinct(steps: Sequence[Step], by_id: dict[str, Step]) -> Iterator[Step]:
    """In order, and once each: a framework and its client may both record a call."""
    done = [step for step in steps if step.output and step.kind in ("model", "tool")]
    wrappers = set()
    for step in done:
        # A model that a tool calls is not the one that called the tool.
        for outer in _above(step, by_id):
            if outer.kind == step.kind:
                wrappers.add(outer.id)
            elif outer.kind != "other":
                break
    last = None
    for step in sorted(done, key=lambda step: _moment(step.start)):
        if step.id not in wrappers and not (last and _repeats(step, last)):
            yield (last := step)


def _repeats(step: Step, last: Step) -> bool:
    """Whether two records, neither within the other, are of one call."""
    overlap = _moment(step.start) < _moment(last.end)
    return step.kind == last.kind == "model" and overlap and _gist(step) == _gist(last)


def _gist(step: Step) -> list[str]:
    """Without the thinking, which not every recorder keeps."""
    texts = [joined(m.text for m in part) for part in (step.shown[-1:], step.output)]
    return [text.rpartition("</think>")[2].strip() for text in texts]


def _moment(time: str) -> tuple[int, str]:
    """Numbers and ISO dates sort by their count of leading digits, then as text."""
    return len(time) - len(time.lstrip("0123456789")), time.removesuffix("Z")


def _above(step: Step, by_id: dict[str, Step]) -> Iterator[Step]:
    seen = {step.id}  # A damaged trace can hold a cycle.
    while step.parent in by_id and step.parent not in seen:
        seen.add(step.parent)
        yield (step := by_id[step.parent])


def _news(
    shown: Sequence[Message], known: list[Message], results: list[Message]
) -> Sequence[Message]:
    """What is new in a call's input. An agent's first call shows its instructions."""
    if replies := [n for n, message in enumerate(shown) if message.role == "assistant"]:
        return shown[replies[-1] + 1 :] or results
    new = [m for m in shown if m.role != "system" and m not in known]
    # Some agents write their steps and results into one growing prompt.
    said = next((m.text for m in reversed(known) if m.role == "assistant"), "")
    grows = any(m.role == "user" and said in m.text for m in new)
    return results if results and (grows or not new) else new


def _one_turn(reply: Sequence[Message], agent: str) -> Iterator[Message]:
    """A reply may come as several items: its thinking, its words and its calls."""
    for are_results, group in itertools.groupby(reply, lambda m: m.role == "tool"):
        items = list(group)
        if are_results:
            yield from items
        else:
            text, calls = joined(m.text for m in items), any(m.calls for m in items)
            ids = tuple(x for m in items for x in m.ids)
            yield Message("assistant", agent, text, calls, ids=ids)
