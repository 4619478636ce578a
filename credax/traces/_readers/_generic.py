"""The last resort: a record of no known tool, read by its shape and usual names."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from credax._core.checks import InputError
from credax.data import as_text, parsed
from credax.tasks import question_of
from credax.traces._answers import gives
from credax.traces._episode import Episode, Turn
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._chat import is_chat, read_chat
from credax.traces._readers._exchanges import exchange_of
from credax.traces._readers._fields import USUAL, Fields, plain_text
from credax.traces._readers._labels import gold_texts, labelled
from credax.traces._readers._messages import ROLES
from credax.traces._readers._payloads import system_of
from credax.traces._readers._tagged import is_tagged, read_tagged

_MAY_BE_GOLD = re.compile(
    r"(gold|truth|expected)[^.]*$|(answer|\b(labels?|solution|oracle|gt))$", re.I
)
_EITHER = ("answer", "answers")


def shape_of(record: Any, fields: Fields) -> str | None:
    if fields.find(record, "messages") or exchange_of(record, fields):
        return "messages"
    rollout = fields.find(record, "rollout")
    if is_tagged(rollout) or (rollout and "rollout" in fields.named):
        return "tagged rollout"
    if isinstance(record, dict) and any(
        isinstance(record.get(name), list | dict) and "question" in record
        for name in ("context", "paragraphs", "metadata")
    ):
        return "paragraphs"
    if isinstance(record, dict) and record.get("decomposition"):
        return "decomposition"
    return None


def read_record(record: Any, fields: Fields) -> Episode:
    prompt = fields.text(record, "prompt")
    exchange = exchange_of(record, fields)
    asked = fields.find(record, "prompt")
    if not (asked or exchange):  # A rollout may answer a list of messages.
        asked = fields.find(record, "messages")
    if is_chat(asked, fields):
        prompt = read_chat(asked, fields, given=len(asked)).prompt
    if (shape := shape_of(record, fields)) == "messages" and not exchange:
        shape = "tagged rollout"
    match shape:
        case _ if exchange:
            known = [x for x in ("task", "gold") if fields.find(record, x) is not None]
            episode = read_chat(
                exchange.items, fields, known=known, given=exchange.given
            )
        case "tagged rollout":
            episode = read_tagged(fields.find(record, "rollout"), prompt)
        case "paragraphs":
            episode = _paragraphs(record, gold_texts(fields.find(record, "gold")))
        case "decomposition":
            episode = read_decomposition(record, fields)
        case _:
            raise InputError(_unknown(record, fields))
    given = record if isinstance(record, dict) else {}
    system = system_of(given) or system_of(given.get("request"))
    episode = dataclasses.replace(
        episode,
        format=shape or "",
        system=episode.system
        if system in episode.system
        else joined([system, episode.system]),
        prompt=episode.prompt or text_of(prompt),
        problem=prompt or episode.problem,
    )
    episode = labelled(episode, record, USUAL, fields)
    episode = dataclasses.replace(episode, task=episode.task or prompt)
    return episode if "gold" in fields.named else _with_doubts(episode, given)


def _with_doubts(episode: Episode, record: dict[str, Any]) -> Episode:
    """Some logs call the agent's own answer `answer`, and the gold something else."""
    full = 1 if episode.max_reward is None else episode.max_reward
    failed = episode.reward is not None and episode.reward < full / 2
    source = episode.sources.get("gold", "")
    if failed and source in _EITHER and gives(episode):
        note = f"{source} is not the gold, since a run that gave it failed"
        sources = {k: x for k, x in episode.sources.items() if k != "gold"}
        episode = dataclasses.replace(
            episode, gold=(), sources=sources, notes=(*episode.notes, note)
        )
    if episode.gold and (source not in _EITHER or episode.kind == "qa"):
        return episode
    inner = {
        f"{name}.{key}": x
        for name, section in record.items()
        if isinstance(section, dict)
        for key, x in section.items()
    }
    notes = (
        f"{path} may be the gold; if it is, use --fields=gold={path}"
        for path, value in (record | inner).items()
        if _MAY_BE_GOLD.search(path)
        and path not in (source, episode.sources.get("answer"))
        and not isinstance(value, bool)
        and gold_texts(value) not in ((), episode.gold)
    )
    return dataclasses.replace(episode, notes=(*episode.notes, *notes))


def _paragraphs(record: dict[str, Any], gold: tuple[str, ...]) -> Episode:
    question = question_of(record | {"answer": gold[0]} if gold else record)
    if not question.passages:
        raise InputError("the question has no paragraphs")
    return Episode(
        kind="qa",
        prompt=question.text,
        turns=tuple(Turn(agent=p.title, action=p.text) for p in question.passages),
        gold=question.answers,
        sources={"gold": "answer"},
    )


def _unknown(record: Any, fields: Fields) -> str:
    match list(_whole_chats(record, fields)):
        case [path]:
            return f"found no messages under a usual name; use --fields=messages={path}"
    has = list(record) if isinstance(record, dict) else record
    return f"found no messages, nor any format that credax reads, in {has!r:.120}"


def _whole_chats(value: Any, fields: Fields, path: str = "") -> Iterator[str]:
    """The paths of lists that hold a prompt, a reply, and none but the usual roles."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _whole_chats(inner, fields, f"{path}.{key}" if path else key)
    elif is_chat(value := parsed(value), fields):
        roles = {ROLES.get(plain_text(item.get("role")).lower()) for item in value}
        if {"user", "assistant"} <= roles and None not in roles:
            yield path


def read_decomposition(record: dict[str, Any], fields: Fields) -> Episode:
    answer = _written(fields.find(record, "gold"))
    turns = tuple(_leaves(record["decomposition"]))
    return Episode(kind="qa", turns=turns, gold=(answer,) if answer else ())


def _leaves(steps: Any) -> Iterator[Turn]:
    """A step that has steps of its own only repeats their answers."""
    for step in steps if isinstance(steps, list) else [steps]:
        if not (isinstance(step, dict) and step.get("question")):
            raise InputError("each step of a decomposition needs a 'question'")
        if inner := step.get("decomposition"):
            yield from _leaves(inner)
        else:
            asked, answer = map(_written, (step["question"], step.get("answer")))
            yield Turn(agent="Step", action=f"{asked} {answer}".strip())


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{_written(k)}: {_written(x)}" for k, x in value.items())
    if isinstance(value, list):
        return ", ".join(map(_written, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value in (None, "") else as_text(value, "answer").strip()
