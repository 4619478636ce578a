"""What the agent answered, in which turn, and whether it was right."""

import contextlib
import json
import re

from credax.tasks import exact_match, mentions, plain_words
from credax.traces._episode import Episode, Turn

_THINKING = re.compile(r"<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_MARKED = re.compile(
    r"<answer>((?:(?!<answer>).)*?)</answer>|FINAL ANSWER:([^\n]*)"
    r"|\\boxed{((?:[^{}]|{[^{}]*})*)}",
    re.DOTALL,
)
_HANDING_IN = re.compile(
    r"^(?:final_answer|final_output|submit_answer|submit|finish|answer"
    r"|attempt_completion)\((.*)\)\Z",
    re.MULTILINE | re.DOTALL,
)
_QUOTES = re.compile(r"""["'(){}]""")
_ANSWER_KEYS = ("answer", "message", "result")
_END_OF_CHAT = ("", "TERMINATE")  # AutoGen's mark.
_CLOSING_TURNS = 3
_CHANCE_WORDS = 8  # So many of a reply's may be in any instructions.
_QUESTION = re.compile(r"[^.!\n\u3002]*[?\uff1f]")


def spoken(turn: Turn) -> str:
    """Returns the turn without its thinking, which a template may have opened."""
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

    Thanks, farewells and tidying up may follow it. So of the last turns it is the one
    that marks an answer, or else the reply that rests most on the tools' results.
    """
    turns = episode.turns * (episode.kind != "qa")
    calls = [index for index, turn in enumerate(turns) if turn.calls]
    last = range(len(turns))[-_CLOSING_TURNS:]
    closing = [index for index in last if index >= max(calls, default=0)]
    replies = [i for i in closing if _is_reply(turns[i], is_last=i == last[-1])]
    # A rollout in one string may mark a guess, and then search again.
    final = [i for i in closing if i in replies or _hands_in(turns[i], episode.answer)]
    if marked := [index for index in final if marked_answer(turns[index])]:
        return marked[-1]
    if episode.kind == "team":
        return max(final, default=None)

    # Without tools, what the agent has to go by is its instructions.
    sources = [turns[index].observation for index in calls] or [episode.system]
    found = {word for text in sources for word in plain_words(text)}
    words = {index: set(plain_words(spoken(turns[index]))) for index in last}
    heard = [i for i in last if turns[i].observation and _is_reply(turns[i])]
    if resting := [
        i for i in heard + replies if 2 * len(words[i] & found) > len(words[i])
    ]:
        return max(resting)
    if calls and replies and not any(words[index] & found for index in replies):
        return replies[0]
    least = 0 if calls else _CHANCE_WORDS
    return max(
        reversed(replies or final),
        key=lambda index: max(len(words[index] & found), least),
        default=None,
    )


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
    """Whether the agent's answer is the gold one, or its last words hold it."""
    if own_answer(episode):
        return is_right(episode)
    last = "".join(map(spoken, episode.turns[-1:]))
    return mentions(closing_reply(episode) or _QUOTES.sub(" ", last), episode.gold)


def succeeded(episode: Episode) -> bool:
    if episode.reward is None:
        return is_right(episode)
    return episode.reward >= (1 if episode.max_reward is None else episode.max_reward)


def lacks_scale(episode: Episode) -> bool:
    """Whether its reward shows that the logs' do not run from 0, or -1, to 1."""
    reward = episode.reward or 0
    return episode.max_reward is None and not (0 <= reward <= 1 or reward == -1)


def _is_reply(turn: Turn, *, is_last: bool = False) -> bool:
    """A bare question that the user has answered is none."""
    asks = not is_last and _QUESTION.fullmatch(spoken(turn))
    return not (turn.calls or asks or spoken(turn) in _END_OF_CHAT)


def _hands_in(call: Turn, answer: str) -> bool:
    if not call.calls:
        return False
    shown = bool(answer) and answer in call.action
    echoed = bool(answer) and answer == call.observation
    return bool(
        shown or echoed or not call.observation or _HANDING_IN.search(spoken(call))
    )
