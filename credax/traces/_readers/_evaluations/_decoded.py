"""A chat that a tokenizer decoded without its special tokens: the role words remain."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from credax.traces._episode import Episode, Turn
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._tagged import call_in, read_tagged, tagged_turns


class _Template(NamedTuple):
    head: re.Pattern[str]  # A whole prompt.
    reply: re.Pattern[str]  # What opens the model's turn.
    others: tuple[re.Pattern[str], ...]  # What opens another's, surest first.


_LLAMA = _Template(
    re.compile(r"(?:system\n\n(.*?))?user\n\n(.*)assistant\n\n()", re.DOTALL),
    re.compile(r"(assistant\n\n)"),
    (re.compile(r"(ipython)\n\n"), re.compile(r"(user)\n\n")),
)
_CHATML = _Template(
    re.compile(
        r"\s*(?:system\n(.*?)\n)?user\n(.*)\n(?:assistant|model)\s*(<think>.*)?",
        re.DOTALL,
    ),
    re.compile(r"((?:^|(?<=>))(?:assistant|model)\n)", re.MULTILINE),
    # The newline after a turn that the model ended is not always there.
    (re.compile(r"^(user|tool)\n", re.MULTILINE), re.compile(r"(user|tool)\n")),
)
_DEEPSEEK = re.compile(r"(.*?)<｜User｜>(.*)<｜Assistant｜>(.*)", re.DOTALL)  # noqa: RUF001
_ROLE_OF_RESULT = re.compile(r"(?:user|tool)\n(?=<tool_response>)")


def read_decoded(prompt: str, completion: str) -> Episode:
    prompt, completion = (text.replace("\r\n", "\n") for text in (prompt, completion))
    template = _LLAMA if prompt.endswith("assistant\n\n") else _CHATML
    if head := template.head.fullmatch(prompt) or _DEEPSEEK.fullmatch(prompt):
        system, asked, opening = map(text_of, head.groups())
    elif "<|im_start|>" in prompt:
        return read_tagged(prompt + completion, "")
    else:
        system, asked, opening = "", text_of(prompt), ""
    # A template may open the model's thinking for it.
    rollout = text_of(opening * (opening == "<think>") + completion)
    turns = tuple(_turns(rollout, template))
    return Episode(kind="tagged", system=system, prompt=asked, turns=turns)


def _turns(rollout: str, template: _Template) -> Iterator[Turn]:
    text, *rest = template.reply.split(rollout)
    for opener, following in zip(rest[::2], rest[1::2], strict=True):
        if turns := _exchange(text, template):
            yield from turns
            text = following
        else:  # The role word was part of what someone wrote.
            text += opener + following
    yield from tagged_turns(_ROLE_OF_RESULT.sub("", text))


def _exchange(text: str, template: _Template) -> list[Turn]:
    """Splits a text that is the model's, followed by all that came back."""
    if text.rstrip().endswith("</tool_response>"):
        return tagged_turns(_ROLE_OF_RESULT.sub("", text))
    other = next(filter(None, (x.search(text) for x in template.others)), None)
    if not other or text.count("<tool_response>") > text.count("</tool_response>"):
        return []
    *turns, last = tagged_turns(text[: other.start()]) or [
        Turn(agent="assistant", action="")
    ]
    heard = text[other.end() :].strip()
    if other[1] == "user":
        calls = last.calls or last.action.endswith("</search>")
        heard = f"user: {heard}"
        last = dataclasses.replace(last, calls=calls)
    else:
        action = call_in(last.action) or last.action
        last = dataclasses.replace(last, action=action, calls=True)
    observation = joined([last.observation, heard])
    return [*turns, dataclasses.replace(last, observation=observation)]
