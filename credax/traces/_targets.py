"""Chooses what is explained in an episode."""

import re
from typing import NamedTuple

from credax.tasks._qa._answers import exact_match
from credax.traces._episode import Episode, Turn

_STATED = re.compile(
    r"<answer>((?:(?!<answer>).)*?)</answer>|FINAL ANSWER:([^\n]*)", re.DOTALL
)
_ANSWERING_CALL = re.compile(r"^(final_answer|final_output|submit_answer)\(", re.M)
_SENTENCE = re.compile(r"(?<=[.!?])\s+|\n")
_COURTESY = re.compile(
    r"you(['\u2019]re| are) (\w+ )?welcome|\bthanks?\b"
    r"|\b(glad|happy) (to (help|assist|hear|have)|i could|you)\b"
    r"|my pleasure|no problem|feel free|let me know|anything else|hesitate"
    r"|\b(further|other|more) (questions|assistance|help)|here to (help|assist)"
    r"|have an? (\w+ ){1,2}(day|trip|flight|journey|evening|time)|safe travels"
    r"|\b(good ?)?bye\b|take care|(good|best of) luck|^enjoy\b|\bhope (this|that|you)\b"
    r"|^\W*(terminate|done|all done|ok|okay|sure|great|perfect|of course)?\W*$",
    re.IGNORECASE,
)


class Unusable(Exception):
    """The episode cannot be scored; the message is its flag."""


class Target(NamedTuple):
    kind: str
    text: str
    before: int  # How many turns precede it; only those can get credit.
    agent: str = ""  # Who wrote it, if it is scored as a turn and not as an answer.
    against: str = ""  # A wrong answer, whose score is subtracted.


def choose_target(episode: Episode, name: str) -> Target:
    if name == "auto":
        gold = "question_and_gold" if episode.kind == "qa" else "gold"
        name = gold if episode.gold else "answer"
    if name == "question_and_gold" and episode.kind != "qa":
        raise Unusable("not a question with paragraphs")
    if name in ("gold", "question_and_gold", "contrast"):
        target = _gold(episode, name)
    else:
        target = _answer(episode) if name == "answer" else _action(episode, name)
    if not target.before:
        raise Unusable("no turn before the target")
    return target


def own_answer(episode: Episode) -> str:
    """The log's field for it, or else what the last turn marks as the answer."""
    reply = episode.turns[_reply_index(episode) :]
    marked = _STATED.findall(reply[0].action) if reply else []
    return episode.answer or ("".join(marked[-1]).strip() if marked else "")


def is_right(episode: Episode) -> bool:
    return bool(exact_match(own_answer(episode), episode.gold))


def is_pleasantry(text: str) -> bool:
    """Whether every sentence is a courtesy. One with a digit never is."""
    return all(
        _COURTESY.search(sentence) and not re.search(r"\d", sentence)
        for sentence in _SENTENCE.split(text)
    )


def _gold(episode: Episode, name: str) -> Target:
    if not episode.gold:
        raise Unusable("no gold answer")
    target = Target(name, episode.gold[0], _reply_index(episode))
    if name != "contrast":
        return target
    if not own_answer(episode):
        raise Unusable("no stated answer to contrast")
    if is_right(episode):
        raise Unusable("the answer is right")
    return target._replace(against=own_answer(episode))


def _answer(episode: Episode) -> Target:
    if stated := own_answer(episode):
        return Target("answer", stated, _reply_index(episode))
    if not (episode.turns and _is_reply(episode, last := episode.turns[-1])):
        raise Unusable("no final answer")
    if is_pleasantry(_spoken(last)):
        raise Unusable("ends in a pleasantry")
    return Target("answer", _spoken(last), len(episode.turns) - 1, last.agent)


def _action(episode: Episode, name: str) -> Target:
    turns = episode.turns
    if name == "last_call":
        chosen = [index for index, turn in enumerate(turns) if turn.calls][-1:]
    else:
        index = int(name.removeprefix("turn:"))
        chosen = [index % len(turns)] if -len(turns) <= index < len(turns) else []
    if not (chosen and turns[chosen[0]].action):
        raise Unusable("no tool call" if name == "last_call" else "no such turn")
    return Target(name, turns[chosen[0]].action, chosen[0], turns[chosen[0]].agent)


def _reply_index(episode: Episode) -> int:
    """How many turns precede the closing reply, which would give its answer away."""
    index = len(episode.turns)
    while index and _is_reply(episode, turn := episode.turns[index - 1]):
        index -= 1
        if not is_pleasantry(_spoken(turn)):
            break
    return index


def _is_reply(episode: Episode, turn: Turn) -> bool:
    answers = not turn.calls or _ANSWERING_CALL.search(turn.action) is not None
    return answers and episode.kind != "qa"


def _spoken(turn: Turn) -> str:
    return turn.action.rpartition("</think>")[2].strip()
