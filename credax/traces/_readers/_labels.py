"""What a record says beside its turns: the gold answer, the reward, the task."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from credax._core.checks import InputError
from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._fields import USUAL, Fields, follow, number, plain_text

_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_PRINTED_ARRAY = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)
_INNER_GOLD = (*USUAL["gold"].split(), "value", "text")


def labelled(
    episode: Episode, record: Any, usual: Mapping[str, str], fields: Fields
) -> Episode:
    """A field that the user names comes first, then the reader's own, then `usual`."""
    for name, convert in _CONVERTERS.items():
        if name == "max_reward" and (source := episode.sources.get("reward")):
            usual = {**usual, name: re.sub(r"([^.]*)$", r"max_\1", source, count=1)}
        if name in fields.named or getattr(episode, name) in (None, "", ()):
            found = list(fields.present(record, name, usual))
            episode = _taken(episode, name, convert, found, name in fields.named)
    hints = [f"--fields={name}=" for name in fields.named]
    notes = tuple(x for x in episode.notes if not any(hint in x for hint in hints))
    episode = dataclasses.replace(episode, notes=notes)
    if "task" in fields.named and episode.task:
        return dataclasses.replace(episode, problem=episode.task)
    return episode


def _taken(
    episode: Episode,
    name: str,
    convert: Callable[[Any], Any],
    found: list[tuple[str, Any]],
    is_named: bool,
) -> Episode:
    for path, raw in found:
        if (value := convert(raw)) not in (None, "", ()):
            sources = {**episode.sources, name: path}
            return dataclasses.replace(episode, sources=sources, **{name: value})
    if name not in ("gold", "reward"):
        return episode
    wanted = "text" if name == "gold" else "a number"
    # A table's empty cell is NaN.
    odd = [(path, raw) for path, raw in found if str(raw).strip() not in ("", "nan")]
    if odd and is_named:
        raise InputError(f"the {name} must be {wanted}, got {odd[0][1]!r:.40}")
    notes = (f"{path} is not {wanted}, so it is not the {name}" for path, _ in odd)
    return dataclasses.replace(episode, notes=(*episode.notes, *notes))


def gold_texts(value: Any) -> tuple[str, ...]:
    """Reads an answer, a list of them, or an object that holds them."""
    if isinstance(value, dict):
        inner = (gold_texts(follow(value, key)) for key in _INNER_GOLD)
        return next(filter(None, inner), ())
    if isinstance(value, str) and _PRINTED_ARRAY.fullmatch(value.strip()):
        # NumPy prints no commas, and Python would join such strings into one.
        if isinstance(value := parsed(value), str):
            value = [a or b for a, b in _QUOTED.findall(value)]
    elif isinstance(inner_value := parsed(value), dict):
        value = list(gold_texts(inner_value)) or value
    if isinstance(value, list):
        return tuple(text for item in value for text in gold_texts(item))
    text = str(value).lower() if isinstance(value, bool) else plain_text(value)
    return (text,) if text else ()


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "id": plain_text,
    "task": plain_text,
    "gold": gold_texts,
    "answer": plain_text,
    "reward": number,
    "max_reward": number,
}
