"""What the agent answered, in which turn, and whether it was right."""

import contextlib
import json
import re

from credax.tasks._qa._answers import exact_match, mentions, plain_words
from credax.traces._episode import Episode, Turn

_THINKING = re.compile(r"<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_MARKED = re.compile(
    r"<answer>((?:(?!<answer>).)*?)</answer>|FINAL ANSWER:([^\n]*)", re.DOTALL
)
_HANDING_IN = re.compile(
    r"^(?:final_answer|final_output|submit_answer|submit|finish|answer)\((.*)\)\Z",
    re.MULTILINE | re.DOTALL,
)
_ANSWER_KEYS = ("answer", "message")
_END_OF_CHAT = ("", "TERMINATE")  # AutoGen's mark.
_CLOSING_TURNS = 3


def spoken(turn: Turn) -> str:
    """Without its thinking, which a chat template may have opened."""
    return _THINKING.sub("", turn.action).rpartition("</think>")[2].strip()


def marked_answer(turn: Turn) -> str:
    """What the turn marks as the answer, or hands to a tool that is named for that."""
    if marked := _MARKED.findall(spoken(turn)):
        return "".join(marked[-1]).strip()
    if not (call := turn.calls and _HANDING_IN.search(spoken(turn))):
        return ""
    with contextlib.suppress(AttributeError, RecursionError, ValueError):
        arguments = json.loads(call[1])
        named = [arguments[key] for key in _ANSWER_KEYS if key in arguments]
        return " ".join(map(str, named[:1] or arguments.values()))
    return call[1]


def answering_turn(episode: Episode) -> int | None:
    """The turn that gives the agent's answer, if any does.

    Thanks and farewells may follow it. So among the last replies, it is the one that
    marks an answer, or else the one that takes most words from the tools' results,
    or else the first after those.
    """
    turns = episode.turns * (episode.kind != "qa")
    calls = [index for index, turn in enumerate(turns) if turn.calls]
    closing = range(calls[-1] if calls else 0, len(turns))[-_CLOSING_TURNS:]
    replies = [
        index
        for index in closing
        if not turns[index].calls and spoken(turns[index]) not in _END_OF_CHAT
    ]
    # A rollout in one string may mark a guess, and then search again.
    final = [i for i in closing if i in replies or _hands_in(turns[i], episode.answer)]
    if marked := [index for index in final if marked_answer(turns[index])]:
        return marked[-1]
    found = {word for i in calls for word in plain_words(turns[i].observation)}
    taken = {i: len(found & set(plain_words(spoken(turns[i])))) for i in replies}
    if calls and replies and not any(taken.values()):
        return replies[0]
    return max(reversed(replies or final), key=lambda i: taken.get(i, 0), default=None)


def own_answer(episode: Episode) -> str:
    """The log's field for it, or else what the agent marked as the answer."""
    index = answering_turn(episode)
    marked = "" if index is None else marked_answer(episode.turns[index])
    return episode.answer or marked


def closing_reply(episode: Episode) -> str:
    index = answering_turn(episode)
    is_reply = index is not None and not episode.turns[index].calls
    return spoken(episode.turns[index or 0]) if is_reply else ""


def is_right(episode: Episode) -> bool:
    answer = own_answer(episode) or closing_reply(episode)
    return bool(answer and exact_match(answer, episode.gold))


def gives(episode: Episode) -> bool:
    """Whether the agent's answer is the gold one, or a reply that holds it."""
    if own_answer(episode):
        return is_right(episode)
    return mentions(closing_reply(episode), episode.gold)


def succeeded(episode: Episode) -> bool:
    if episode.reward is None:
        return is_right(episode)
    return episode.reward >= (1 if episode.max_reward is None else episode.max_reward)


def lacks_scale(episode: Episode) -> bool:
    """Whether its reward shows that the logs' do not run from 0, or -1, to 1."""
    reward = episode.reward or 0
    return episode.max_reward is None and not (0 <= reward <= 1 or reward == -1)


def _hands_in(call: Turn, answer: str) -> bool:
    if not call.calls:
        return False
    shown = bool(answer) and answer in call.action
    echoed = bool(answer) and answer == call.observation
    return bool(
        shown or echoed or not call.observation or _HANDING_IN.search(spoken(call))
    )
