"""Chooses what is explained in an episode, and the turns that may explain it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from credax.tasks import UNSPACED, plain_words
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
_QUOTED_WORDS = 64  # Enough to know a long answer by.
_RECEIPT_WORDS = 3  # As in "ok", or "Message sent".


class Unusable(Exception):
    """The episode cannot be scored; the message is its flag."""


class Target(NamedTuple):
    kind: str
    text: str
    turns: dict[int, Turn]  # Those that can get credit, by index, as they are shown.
    agent: str = ""  # Who wrote it, if it is scored as a turn and not as an answer.
    against: str = ""  # A wrong answer, whose score is subtracted.

    @property
    def described(self) -> dict[str, str]:
        against = {"against": self.against} if self.against else {}
        return {"kind": self.kind, "text": self.text} | against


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

    A reply that holds it is left out, and so is a call that only hands it over. Any
    other call is kept for its result, with the answer taken out of its text. What a
    teammate reports is evidence, as a tool's result is.
    """
    turns = dict(enumerate(episode.turns[: answering_turn(episode)]))
    if episode.kind == "qa":
        return turns
    anywhere = _pattern(answers)
    # A search may repeat what the question offers, as in "Which is older, A or B?"
    unasked = _pattern([x for x in answers if not _pattern([x]).search(episode.prompt)])
    last_call = max((i for i, turn in turns.items() if turn.calls), default=None)
    author, kept = _author(episode, anywhere), {}
    for index, turn in turns.items():
        answer = anywhere if index == len(episode.turns) - 1 else unasked
        if turn.agent != author and not marked_answer(turn):
            kept[index] = turn
        elif not turn.calls:
            if not (marked_answer(turn) or anywhere.search(turn.action)):
                kept[index] = turn
        elif not _hands_over(turn, answer, is_last=index == last_call):
            kept[index] = dataclasses.replace(turn, action=unasked.sub("", turn.action))
    return kept


def _hands_over(call: Turn, answer: re.Pattern[str], *, is_last: bool) -> bool:
    """Says whether a call only submits the answer, and learns nothing."""
    if not answer.search(said := spoken(call)):
        return False
    learnt = set(plain_words(call.observation)) - set(
        plain_words(re.sub(r"\W", " ", said))
    )
    if len(learnt) <= _RECEIPT_WORDS and not re.search(r"\d", "".join(learnt)):
        return True
    argument = rf"""^\w+\((?:.*["'])?\s*(?:{answer.pattern})[\s.]*["')]"""
    return is_last and bool(re.search(argument, said, re.IGNORECASE | re.MULTILINE))


def _author(episode: Episode, answer: re.Pattern[str]) -> str:
    """Finds the agent who marks an answer, or writes this one near the end."""
    index, turns = answering_turn(episode), episode.turns
    if len({turn.agent for turn in turns}) == 1:
        return turns[0].agent
    if index is not None and marked_answer(turns[index]):
        return turns[index].agent
    closing = turns[index:] if index is not None else turns[-1:]
    return next((x.agent for x in closing if answer.search(x.action)), "")


def _pattern(answers: Sequence[str]) -> re.Pattern[str]:
    """Finds any of them as whole words, whatever their case and punctuation."""
    bare = (re.sub(r"(?i)^(the|an?) ", "", answer) for answer in answers)
    worded = (re.findall(r"^-\w+|\w+", x)[:_QUOTED_WORDS] for x in bare)
    quotes = sorted((r"\W+".join(x) for x in worded if x), key=len, reverse=True)
    # Not `\b`: Chinese has no spaces, and JSON writes a new line as a letter.
    letter = rf"[^\W{UNSPACED}]"
    start = rf"(?:(?<!{letter})|(?<=\\[nrt]))"
    return re.compile(rf"{start}(?:{'|'.join(quotes) or '(?!)'})(?!{letter})", re.I)
