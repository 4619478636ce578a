"""Finds the calls and messages that a record holds and its episode lacks.

It knows no format, so it also sees the fields that no reader has heard of.
"""

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._blocks import is_thought, joined, type_of
from credax.traces._readers._format import Reading
from credax.traces._readers._messages import ROLES
from credax.traces._readers._tagged import call_in, tagged_turns

# Keys are compared in lower case and without underscores.
_NAMES = ("toolname", "functionname", "name", "function", "tool")
_ARGUMENTS = ("arguments", "args", "toolinput", "rawinput")
_CALL_IDS = {"toolcallid", "tooluseid", "callid"}
_SPEAKERS = ("role", "author", "speaker", "sender", "from")
_TEXTS = (
    *("content", "contents", "parts", "text", "value", "message"),
    *("output", "rawoutput", "result", "response"),
)
_CALL_PLACE = re.compile(r"(tool|function)_?(call|use|invocation)s?(\.\*)?$", re.I)
_NOT_OF_THE_RUN = re.compile(
    r"expected|gold|truth|reference|criteria|reward|schema|^(task|tools|functions)$"
    r"|^extra_episodes$"  # Of a training run's saved group.
)
_ESCAPE = re.compile(r"\\+[nrt]")
_MAX_NOTES, _MAX_PATH = 8, 100
_MAX_DEPTH = 64  # JSON within strings nests past the limit on a record.


class _Piece(NamedTuple):
    kind: str
    path: str
    text: str
    is_agents: bool


class _Text:
    def __init__(self, *parts: str):
        self._whole = "\n".join(parts)

    def holds(self, text: str) -> bool:
        """Readers trim and rewrite, so half of its pairs of words will do."""
        if text.strip() in self._whole:
            return True
        words = _words(text)
        marks = list(itertools.pairwise(words)) or words
        return 2 * sum(hash(mark) in self._marks for mark in marks) >= len(marks)

    @functools.cached_property
    def _marks(self) -> set[int]:
        words = _words(self._whole)
        return set(map(hash, itertools.chain(words, itertools.pairwise(words))))


def unread(reading: Reading, record: Any) -> list[str]:
    """A note for each kind of place. With no episode, only the agent's acts count."""
    episode = reading.episode or Episode(kind="chat", turns=())
    given = [episode.system, episode.prompt]
    history = [text for text in given if "assistant: " in text]
    done = _Text(*history, episode.answer, *(turn.action for turn in episode.turns))
    seen = _Text(*given, *(turn.observation for turn in episode.turns))
    checked = {(x.text, x.is_agents) for x in _pieces(list(reading.left_out.values()))}
    notes = {}
    for kind, path, text, is_agents in _pieces(record):
        if (text, is_agents) in checked or not (is_agents or reading.episode):
            continue
        checked.add((text, is_agents))
        places = [done] if is_agents else [seen, done]
        if not any(x.holds(form) for form in _forms(text) for x in places):
            place = repr(path[-_MAX_PATH:])[1:-1] or "the top"
            notes[f"{kind} at {place} was not read"] = True
    return list(notes)[:_MAX_NOTES]


def _forms(text: str) -> Iterator[str]:
    """Yields the text as it is, and with its calls spelt out as in a turn."""
    yield text
    yield call_in(text) or joined(turn.action for turn in tagged_turns(text)) or text


def _pieces(value: Any, path: str = "", depth: int = 0) -> Iterator[_Piece]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value := parsed(value), list | tuple):
        for item in value:
            # A session's lines are told apart by their types.
            kind = isinstance(item, dict) and (item.get("kind") or type_of(item))
            yield from _pieces(item, f"{path}.*" if path else kind or "", depth + 1)
    elif isinstance(value, dict):
        nested = _nested(value)
        yield from _own_pieces(nested, str(path))
        for key, inner in nested.items():
            if not _NOT_OF_THE_RUN.search(key):
                below = f"{path}.{'*' if key.isdecimal() else key}".lstrip(".")
                yield from _pieces(inner, below, depth + 1)


def _own_pieces(value: dict[str, Any], path: str) -> Iterator[_Piece]:
    fields, kind = _plain_keys(value), type_of(value).lower()
    is_marked = fields.keys() & _CALL_IDS or _CALL_PLACE.search(kind or path)
    keys = (*_ARGUMENTS, "input", "parameters") if is_marked else _ARGUMENTS
    arguments = next((fields[key] for key in keys if key in fields), None)
    name = _first_text(fields, _NAMES)
    if arguments is not None and (name or is_marked):
        longest = max(_strings(parsed(arguments)), key=len, default="")
        yield from (_Piece("a call", path, text, True) for text in (name, longest))
    speaker = _first_text(fields, _SPEAKERS).lower() or kind * (kind in ROLES)
    if speaker or kind.endswith("message") or is_marked:
        what = "a result" if is_marked and not speaker else "a message"
        is_agents = ROLES.get(speaker) == "assistant"
        yield from (_Piece(what, path, text, is_agents) for text in _said(value))


def _said(value: Any) -> Iterator[str]:
    """Yields what was said, without thinking or blocks that are checked apart."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for block in value:
            is_text = not type_of(block) or "text" in type_of(block)
            yield from _said(block) if is_text else ()
    elif isinstance(value, dict) and not is_thought(value):
        for key, inner in _plain_keys(value).items():
            yield from _said(inner) if key in _TEXTS else ()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
    elif isinstance(value, str):
        yield value


def _nested(value: dict[Any, Any]) -> dict[str, Any]:
    """A span's attributes spell their nesting with dots."""
    plain, groups = {}, collections.defaultdict[str, dict[str, Any]](dict)
    for key, inner in value.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            groups[head][rest] = inner
        elif inner is not None:
            plain[head] = inner
    return plain | groups


def _plain_keys(value: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("_", "").lower(): x for key, x in value.items()}


def _first_text(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", _ESCAPE.sub(" ", text))
