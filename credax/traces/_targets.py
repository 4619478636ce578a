"""Chooses what is explained in an episode, and the turns that may explain it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from credax.traces._answers import (
    answering_turn,
    closing_reply,
    is_right,
    marked_answer,
    own_answer,
    spoken,
)
from credax.traces._episode import Episode, Turn

GOLD_TARGETS = ("gold", "question_and_gold", "contrast")
_LONGEST_QUOTE = 64  # Words; a longer answer is not said twice word for word.


class Unusable(Exception):
    """The episode cannot be scored; the message is its flag."""


class Target(NamedTuple):
    kind: str
    text: str
    turns: dict[int, Turn]  # Those that can get credit, by index, as they are shown.
    agent: str = ""  # Who wrote it, if it is scored as a turn and not as an answer.
    against: str = ""  # A wrong answer, whose score is subtracted.


def choose_target(episode: Episode, name: str) -> Target:
    if name == "auto":
        gold = "question_and_gold" if episode.kind == "qa" else "gold"
        name = gold if episode.gold else "answer"
    if name == "question_and_gold" and episode.kind != "qa":
        raise Unusable("not a question with paragraphs")
    if name in GOLD_TARGETS:
        target = _gold(episode, name)
    else:
        target = _answer(episode) if name == "answer" else _action(episode, name)
    if not target.turns:
        raise Unusable("no turn before the target")
    return target


def _gold(episode: Episode, name: str) -> Target:
    if not episode.gold:
        raise Unusable("no gold answer")
    if name != "contrast":
        return Target(name, episode.gold[0], _evidence(episode, episode.gold))
    if not (wrong := own_answer(episode)):
        raise Unusable("no stated answer to contrast")
    if is_right(episode):
        raise Unusable("the answer is right")
    turns = _evidence(episode, [*episode.gold, wrong])
    return Target(name, episode.gold[0], turns, against=wrong)


def _answer(episode: Episode) -> Target:
    if stated := own_answer(episode):
        return Target("answer", stated, _evidence(episode, [stated]))
    if not (reply := closing_reply(episode)):
        raise Unusable("no final answer")
    agent = episode.turns[answering_turn(episode) or 0].agent
    return Target("answer", reply, _evidence(episode, [reply]), agent)


def _action(episode: Episode, name: str) -> Target:
    turns = episode.turns
    if name == "last_call":
        chosen = [index for index, turn in enumerate(turns) if turn.calls][-1:]
    else:
        index = int(name.removeprefix("turn:"))
        chosen = [index % len(turns)] if -len(turns) <= index < len(turns) else []
    if not (chosen and (turn := turns[chosen[0]]).action):
        raise Unusable("no tool call" if name == "last_call" else "no such turn")
    return Target(name, turn.action, dict(enumerate(turns[: chosen[0]])), turn.agent)


def _evidence(episode: Episode, answers: Sequence[str]) -> dict[int, Turn]:
    """The turns before the answer, less all in which its author gives it away.

    A reply that holds it is left out, and so is a call that has it as an argument. Any
    other call is kept for its result, with the answer taken out of its text. What a
    teammate reports is evidence, as a tool's result is.
    """
    turns = dict(enumerate(episode.turns[: answering_turn(episode)]))
    if episode.kind == "qa":
        return turns
    anywhere = _pattern(answers)
    # A call may repeat what the question offers, as in "Which is older, A or B?"
    unasked = _pattern([x for x in answers if not _pattern([x]).search(episode.prompt)])
    argument = re.compile(rf"""["'(]\s*(?:{unasked.pattern})[\s.]*["')]""", re.I)
    author = _author(episode, anywhere)
    kept = {}
    for index, turn in turns.items():
        if turn.agent != author and not marked_answer(turn):
            kept[index] = turn
        elif not turn.calls:
            if not (marked_answer(turn) or anywhere.search(turn.action)):
                kept[index] = turn
        elif not argument.search(spoken(turn)):
            kept[index] = dataclasses.replace(turn, action=unasked.sub("", turn.action))
    return kept


def _author(episode: Episode, answer: re.Pattern[str]) -> str:
    """Who marks an answer at the end, or else is the last to write this one."""
    index = answering_turn(episode)
    if index is not None and marked_answer(episode.turns[index]):
        return episode.turns[index].agent
    writers = [turn.agent for turn in episode.turns if answer.search(turn.action)]
    return writers[-1] if writers else ""


def _pattern(answers: Sequence[str]) -> re.Pattern[str]:
    """Finds any of them as whole words, whatever their case and punctuation."""
    worded = (re.findall(r"\w+", re.sub(r"(?i)^(the|an?) ", "", x)) for x in answers)
    quotes = [r"\W+".join(x) for x in worded if 0 < len(x) <= _LONGEST_QUOTE]
    either = "|".join(sorted(quotes, key=len, reverse=True)) or "(?!)"
    # Not `\b`, since Chinese has no spaces.
    return re.compile(rf"(?<![a-z0-9])(?:{either})(?![a-z0-9])", re.IGNORECASE)
