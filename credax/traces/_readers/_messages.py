"""One message, as any provider writes it; and the turns that messages make."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax.data import parsed, whole_characters
from credax.traces._episode import Episode, Turn
from credax.traces._readers._blocks import (
    CALL_TYPES,
    call_id,
    call_text,
    is_call,
    is_result,
    is_thought,
    joined,
    listed,
    own_result,
    text_of,
    thought,
    type_of,
)
from credax.traces._readers._fields import USUAL_FIELDS, Fields, first
from credax.traces._readers._parts import usual_blocks

_SPELLINGS = {
    "system": "system developer",
    "user": "user human",
    "assistant": "assistant agent gpt ai model bot",
    "tool": "tool function observation ipython tool_result tool_response "
    "function_response environment",
}
ROLES = {word: role for role, words in _SPELLINGS.items() for word in words.split()}
# As in "Planner (thought)".
_ASIDE = re.compile(r"\s*\(.*\)$")
_LANGCHAIN_CLASS = re.compile(r"(Human|AI|System|Tool|Function)Message(Chunk)?")
# Items of OpenAI's Responses in which nobody speaks or acts.
BOOKKEEPING = re.compile(
    r"mcp_list_tools|mcp_approval_\w+|item_reference|additional_tools|compaction\w*"
)
_CALL_KEYS = "tool_calls toolCalls function_call functionCall"
_REASONING_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking_blocks",
    "thinking",
)


class Message(NamedTuple):
    role: str  # One of `_SPELLINGS`, `thought`, or else `member`.
    name: str
    text: str
    calls: bool = False
    place: int | None = None  # In the log's list of messages.
    spelling: str = ""  # Of the role.
    ids: tuple[str, ...] = ()  # Of the calls that it makes, or the one that it answers.
    # Those calls as text. Of a result, how its call may begin, surest first.
    written: tuple[str, ...] = ()
    goes_on: bool = False  # Whether it joins a turn that has only spoken so far.


def read_messages(items: Any, fields: Fields = USUAL_FIELDS) -> list[Message]:
    if not isinstance(items, list):
        raise InputError(f"the messages must be a list, got {items!r:.40}")
    return [
        message._replace(place=place)
        for place, item in enumerate(items)
        for message in read_message(item, fields, place)
    ]


def read_message(
    item: Any, fields: Fields = USUAL_FIELDS, place: int = 0
) -> Iterator[Message]:
    """One that holds tools' results among its blocks yields several."""
    if not isinstance(item, dict):
        raise InputError(f"message {place} must be an object, got {item!r:.40}")
    item = opened(item)
    name = item.get("name") if isinstance(item.get("name"), str) else ""
    # Gemini's default role.
    if not (spoken := fields.text(item, "agent") or name or "user" * ("parts" in item)):
        raise InputError(f"message {place} has no role")
    kind, content = spoken.lower(), fields.find(item, "content")
    role = ROLES.get(kind, "member")
    if BOOKKEEPING.fullmatch(type_of(item)):
        return
    if kind == "reasoning":
        yield Message("thought", "", thought(content or item.get("summary")))
    elif kind.endswith(CALL_TYPES):
        yield from _call_item(item, content)
    elif kind.endswith(("_call_output", "tool_search_output")):
        result = content or item.get("output", item.get("tools"))
        yield Message("tool", "", text_of(result), ids=(call_id(item),))
    else:
        name = _ASIDE.sub("", whole_characters(name or spoken * (role == "member")))
        author = Message(role, name, "", spelling=whole_characters(spoken))
        content = item.get("output") if content is None else content
        yield from _spoken(item, author, content)


def opened(item: Any) -> Any:
    """LangChain wraps a message's fields, and may give its class in place of a role."""
    if not isinstance(item, dict):
        return item
    named = listed(item.get("id"))[-1:] if "lc" in item else []
    for key in ("data", "kwargs"):
        if isinstance(item.get(key), dict) and "content" in item[key]:
            item = item | item[key]
    if found := _LANGCHAIN_CLASS.fullmatch(str(named[0] if named else type_of(item))):
        return item | {"type": found[1].lower()}
    return item


def _call_item(item: dict[str, Any], content: Any) -> Iterator[Message]:
    """ShareGPT holds the call as JSON; in OpenAI's Responses the item is the call."""
    calls, ids = listed(parsed(item if content is None else content)), (call_id(item),)
    text = joined(map(call_text, calls))
    yield Message(
        "assistant", "", text, True, ids=ids, written=(text,), goes_on=content is None
    )
    if result := own_result(item):
        yield Message("tool", "", result, ids=ids)


def _spoken(item: dict[str, Any], author: Message, content: Any) -> Iterator[Message]:
    if isinstance(extra := item.get("additional_kwargs"), dict):  # LangChain's.
        item = extra | {key: value for key, value in item.items() if value}
    calls = listed(parsed(first(item, _CALL_KEYS)))
    made_ids = set(map(call_id, calls))
    invalid = listed(item.get("invalid_tool_calls"))
    calls = calls + [call for call in invalid if call_id(call) not in made_ids]
    blocks = _blocks(item, content, calls)
    runs = [(x, list(run)) for x, run in itertools.groupby(blocks, is_result)]
    if calls and runs[-1][0]:
        runs.append((False, []))
    for number, (are_results, run) in enumerate(runs, 1):
        if are_results:
            yield from (_answering(x, Message("tool", "", text_of(x))) for x in run)
            continue
        further = calls * (number == len(runs))
        made = [*filter(is_call, run), *further]
        text = joined([text_of(run), *map(call_text, further)])
        ids, written = tuple(map(call_id, made)), tuple(map(call_text, made))
        said = author._replace(text=text, calls=bool(made), ids=ids, written=written)
        if text or len(runs) == 1:
            yield _answering(item, said) if author.role == "tool" else said


def _answering(result: dict[str, Any], message: Message) -> Message:
    written = (f"{name}(",) if (name := result.get("name")) else ()
    return message._replace(ids=(call_id(result),), written=written)


def _blocks(item: dict[str, Any], content: Any, calls: list[Any]) -> list[Any]:
    """Returns a message's blocks, without those that a field repeats."""
    given = list(usual_blocks(item, content))
    thoughts = (thought(item.get(key), given) for key in _REASONING_KEYS)
    has_thought = any(is_thought(block) and thought(block) for block in given)
    blocks: list[Any] = ["" if has_thought else next(filter(None, thoughts), "")]
    repeated = {call_id(call) or call_text(call) for call in calls}
    for block in given:
        if is_call(block) and repeated & {call_id(block), call_text(block)}:
            continue
        blocks.append(block)
        if (result := own_result(block)) is not None:
            blocks.append({"type": "tool_result", "id": call_id(block), "text": result})
    refusal = item.get("refusal")
    is_new = isinstance(refusal, str) and refusal not in text_of(given)
    return blocks + [refusal] * is_new


def without_history(given: Sequence[Message]) -> list[Message]:
    """A run starts at the user's last words. Earlier exchanges are only context."""
    asked = max((n for n, x in enumerate(given) if x.role == "user"), default=0)
    earlier = (n for n in range(asked) if given[n].role in ("assistant", "tool"))
    start = max(earlier, default=-1) + 1
    context = (
        x if x.role == "system" else Message("system", "", f"{x.role}: {x.text}")
        for x in given[:start]
    )
    return [*context, *given[start:]]


class _Calls:
    """Tells which call a result answers, as its turn and its place in that turn."""

    def __init__(self) -> None:
        self._by_id: dict[str, tuple[int, float]] = {}
        self._waiting: dict[tuple[int, float], str] = {}  # Of the latest replies.
        self._is_heard = False

    def add(self, turn: int, message: Message) -> None:
        if self._is_heard:
            self._waiting, self._is_heard = {}, False
        self._by_id |= {x: (turn, n) for n, x in enumerate(message.ids) if x}
        self._waiting |= {(turn, n): x for n, x in enumerate(message.written)}

    def answered_by(self, result: Message) -> tuple[int, float]:
        """Finds a result's call by id, or by tool and arguments, or takes the last."""
        places = itertools.chain(
            (self._by_id[x] for x in result.ids if x in self._by_id),
            (
                place
                for opening in result.written
                for place, call in self._waiting.items()
                if call.startswith(opening)
            ),
        )
        place, self._is_heard = next(places, (-1, math.inf)), True
        self._waiting.pop(place, None)
        return place


def episode_of(messages: Iterable[Message], kind: str = "chat") -> Episode:
    """Builds an episode. Each of the assistant's messages starts a turn."""
    head: dict[str, list[str]] = {"system": [], "prompt": []}
    turns: list[Turn] = []
    seen: list[list[tuple[float, str]]] = []  # By turn; sorted into the calls' order.
    calls = _Calls()
    thoughts: list[str] = []
    for message in messages:
        role, text = message.role, message.text
        if role == "thought":
            thoughts.append(text)
        elif role == "assistant":
            action, thoughts = joined([*thoughts, text]), []
            turn = Turn(agent=message.name or role, action="", message=message.place)
            if message.goes_on and turns and not (turns[-1].calls or seen[-1]):
                turn = turns.pop()
            else:
                seen.append([])
            action = joined([turn.action, action])
            turns.append(dataclasses.replace(turn, action=action, calls=message.calls))
            calls.add(len(turns) - 1, message)
        elif turns:
            index, order = calls.answered_by(message)
            seen[index].append((order, text if role == "tool" else f"{role}: {text}"))
        else:
            head["system" if role == "system" else "prompt"].append(text)
    observations = (
        joined(text for _, text in sorted(texts, key=lambda x: x[0])) for texts in seen
    )
    return Episode(
        kind=kind,
        system=joined(head["system"]),
        prompt=joined(head["prompt"]),
        turns=tuple(
            dataclasses.replace(turn, observation=observation)
            for turn, observation in zip(turns, observations, strict=True)
        ),
    )
