"""A model's call is a turn, and its results are what the next call was shown."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from credax._core.checks import InputError
from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, written_call
from credax.traces._readers._fields import first
from credax.traces._readers._messages import Message, episode_of, without_history

_REPLYING = ("thought", "assistant")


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


def tool_step(step: Step, name: str, given: Any, result: Sequence[Message]) -> Step:
    """Few spans have their call's id, so its name and arguments stand in for that."""
    match given := parsed(given):  # A decorator or a framework may have wrapped them.
        case {"args": [], "kwargs": dict(inner)}:
            given = inner
        case {"input": inner} if len(given) == 1 and isinstance(parsed(inner), dict):
            given = parsed(inner)
    written = (written_call(name, given or {}), f"{name}(") if name else ()
    output = [message._replace(written=written) for message in result]
    return dataclasses.replace(step, kind="tool", output=output)


def word(record: Any, paths: str) -> str:
    """An id, a name or a time, as text. A table's empty cell is NaN."""
    value = first(record, paths)
    return "" if value is None or value != value else str(value)


def read_steps(trace: str, steps: Sequence[Step]) -> Episode | None:
    if not any(step.kind in ("model", "agent") for step in steps):
        return None  # A service's other work.
    # Exports that overlap hold a step twice, and one may have caught it unfinished.
    filled = sorted(steps, key=lambda step: (bool(step.output), bool(step.shown)))
    by_id = {step.id: step for step in filled if step.id}
    steps = [step for step in steps if by_id.get(step.id, step) is step]
    messages: list[Message] = []
    results: list[Message] = []
    unshown: list[Message] = []
    calls = list(_distinct(list(_completed(steps)), by_id))
    for step in calls:
        if step.kind == "tool":
            results += step.output
            if messages and messages[-1].role == "assistant":
                messages[-1] = _with_call(messages[-1], step.output[0])
            continue
        agent = next(filter(None, (x.agent for x in (step, *_above(step, by_id)))), "")
        if messages:
            messages += _news(step.shown, messages, results)
        else:
            messages += (x._replace(name=agent) for x in without_history(step.shown))
        messages += _one_turn(step.output, agent)
        results, unshown = [], unshown + results
    if not messages:
        raise InputError(
            f"trace {trace} has no span with a model's messages; was it recorded "
            "without their content?"
        )
    unanswered = _last_input(steps, calls)
    messages += _news(unanswered, messages, results) if unanswered else results
    messages += _awaited(unshown, messages)
    return dataclasses.replace(episode_of(messages, "spans"), id=trace)


def _completed(steps: Sequence[Step]) -> Iterator[Step]:
    """Some tools record a call's start and its end apart, or only its start.

    A reply that was not recorded is in the input of the next call.
    """
    begun = None
    for step in sorted(steps, key=lambda step: _moment(step.start)):
        if step.kind != "model" or not (step.shown or step.output):
            yield step
            continue
        if begun and not step.shown:
            step = dataclasses.replace(step, shown=begun.shown)
        elif begun and (rest := _continuation(begun, step)):
            reply = itertools.takewhile(lambda x: x.role in _REPLYING, rest)
            yield dataclasses.replace(begun, output=list(reply))
        begun = None if step.output else step
        yield step


def _last_input(steps: Sequence[Step], answered: Sequence[Step]) -> Sequence[Message]:
    """A last call that failed may be the only record of the results before it."""
    last, before = (
        max((x for x in some if x.kind == "model"), key=lambda x: _moment(x.start))
        for some in (steps, answered)
    )
    return () if last.output or not _continuation(before, last) else last.shown


def _continuation(earlier: Step, later: Step) -> Sequence[Message]:
    """What the later input adds to the earlier one; empty if it starts otherwise."""
    count = len(earlier.shown)
    goes_on = count and list(later.shown[:count]) == list(earlier.shown)
    return later.shown[count:] if goes_on else ()


def _distinct(steps: Sequence[Step], by_id: dict[str, Step]) -> Iterator[Step]:
    """Yields the steps in order, once each: two layers may record one call."""
    done = [step for step in steps if step.output and step.kind in ("model", "tool")]
    layers = [[step, *_wrappers(step, by_id)] for step in done]
    wrappers = {outer.id for _, *outers in layers for outer in outers}
    layers = [records for records in layers if records[0].id not in wrappers]
    wrapped = collections.Counter(x.id for _, *outers in layers for x in outers)
    fullest = (
        max([inner, *(x for x in outers if wrapped[x.id] == 1)], key=_fullness)
        for inner, *outers in layers
    )
    last = None
    for step in sorted(fullest, key=lambda step: _moment(step.start)):
        if not (last and _repeats(step, last)):
            yield (last := step)


def _wrappers(step: Step, by_id: dict[str, Step]) -> Iterator[Step]:
    """A model that a tool calls is not the one that called the tool."""
    outers = (outer for outer in _above(step, by_id) if outer.kind != "other")
    return itertools.takewhile(lambda outer: outer.kind == step.kind, outers)


def _fullness(step: Step) -> tuple[bool, bool, int]:
    """One layer may have flattened the messages to text, and lost the calls."""
    has_calls = any(x.calls or any(x.ids) for x in step.output)
    return bool(step.output), has_calls, len(step.shown)


def _repeats(step: Step, last: Step) -> bool:
    """Whether two records, neither within the other, are of one call."""
    overlap = _moment(step.start) < _moment(last.end)
    return step.kind == last.kind == "model" and overlap and _gist(step) == _gist(last)


def _gist(step: Step) -> list[str]:
    """Returns a step's texts without thinking, which not every recorder keeps."""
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


def _with_call(reply: Message, result: Message) -> Message:
    """A reply may hold its call as plain text, or lack what the tool's span knows."""
    text = reply.text
    if result.written:
        call, name = result.written[0], result.written[1].removesuffix("(")
        if (bare := written_call(name, {})) in reply.written:
            text = text.replace(bare, call, 1)
        elif not reply.written and name not in text:
            text = joined([text, call])
    return reply._replace(text=text, calls=True)


def _news(
    shown: Sequence[Message], known: list[Message], results: list[Message]
) -> Sequence[Message]:
    """What is new in a call's input. An agent's first call shows its instructions."""
    if replies := [n for n, message in enumerate(shown) if message.role == "assistant"]:
        latest = shown[replies[-1] + 1 :] or results
        # Parallel calls may be shown one by one, each with its result.
        return [*_awaited(shown[: replies[-1]], [*known, *latest]), *latest]
    new = [m for m in shown if m.role != "system" and m not in known]
    # Some agents write their steps and results into one growing prompt.
    said = next((m.text for m in reversed(known) if m.role == "assistant"), "")
    grows = any(m.role == "user" and said in m.text for m in new)
    return results if results and (grows or not new) else new


def _awaited(found: Sequence[Message], known: Sequence[Message]) -> list[Message]:
    """The results among those found whose calls have none yet."""
    is_open = {x: m.role == "assistant" for m in known for x in m.ids if x}
    results = {m.ids[0]: m for m in found if m.role == "tool" and m.ids}
    return [result for call, result in results.items() if is_open.get(call)]


def _one_turn(reply: Sequence[Message], agent: str) -> Iterator[Message]:
    """A reply may come as several items: its thinking, its words and its calls."""
    for are_results, group in itertools.groupby(reply, lambda m: m.role == "tool"):
        items = list(group)
        if are_results:
            yield from items
        else:
            text, calls = joined(m.text for m in items), any(m.calls for m in items)
            ids = tuple(x for m in items for x in m.ids)
            written = tuple(x for m in items for x in m.written)
            yield Message("assistant", agent, text, calls, ids=ids, written=written)
