"""Rollouts in one string, whose searches and results are marked by tags."""

import re

from credax.data import parsed
from credax.traces._episode import Episode, Turn
from credax.traces._readers._blocks import text_of, written_call

_TAG = re.compile(r"</?(search|answer|information|think)>|<\|begin_of_query\|>")
# A block that is never closed ends where the agent takes up its own tags again.
_RESULTS = re.compile(
    r"(?:<information>|<\|begin_of_documents\|>|<tool_response>)(.*?)"
    r"(?:</information>|<\|end_of_documents\|>|</tool_response>"
    r"|(?=<(?:think|search|answer)>|<\|begin_of_query\|>)|\Z)",
    re.DOTALL,
)
_NEXT_RESULT = re.compile(r"\s?</tool_response>\s*(?:user|tool)?\s*<tool_response>\s?")
_CALL = re.compile(r"<(tool_call|tool)>((?:(?!<\1>).)*?)</\1>", re.DOTALL)
# Qwen3-Coder's and GLM's templates write a call as XML.
_XML_NAME = re.compile(r"<function=([^>]+)>|([\w.-]+)\s*(?:<arg_key>|\Z)")
_XML_ARGUMENT = re.compile(
    r"<(?:parameter=|arg_key>)([^<>]+)(?:>|</arg_key>\s*<arg_value>)"
    r"(.*?)</(?:parameter|arg_value)>",
    re.DOTALL,
)
_CHATML_TURN = re.compile(r"<\|im_start\|>(system|user)\n(.*?)<\|im_end\|>", re.DOTALL)
_CHATML_REPLY = "<|im_start|>assistant"
_MARKER = re.compile(r"<\|(im_end|endoftext|eot_id)\|>|<\|im_start\|>\w*")
_EXAMPLE = "<answer> Beijing </answer>"  # In Search-R1's instructions.


def is_tagged(text: object) -> bool:
    return isinstance(text, str) and _TAG.search(text) is not None


def read_tagged(text: str, prompt: str) -> Episode:
    head, rollout = _split_prompt(text_of(text), prompt)
    return Episode(
        kind="tagged",
        system=head.get("system", "").strip(),
        prompt=head.get("user", "").strip(),
        turns=tuple(tagged_turns(rollout)),
    )


def tagged_turns(rollout: str) -> list[Turn]:
    rollout = _NEXT_RESULT.sub("\n", _MARKER.sub("", rollout))
    *searches, closing = map(str.strip, _RESULTS.split(rollout))
    turns = [
        Turn(agent="assistant", action=with_calls(action), observation=x, calls=True)
        for action, x in zip(searches[::2], searches[1::2], strict=True)
    ]
    if closing:
        action = with_calls(closing)
        turns.append(Turn(agent="assistant", action=action, calls=action != closing))
    return turns


def with_calls(text: str) -> str:
    """Rewrites each tagged call as `name(arguments)`, unless it is malformed."""
    return _CALL.sub(lambda match: call_in(match[2]) or match[0], text)


def call_in(text: str) -> str:
    """Returns the call that the text is, in JSON or XML, or else ""."""
    if isinstance(call := parsed(text), dict) and isinstance(call.get("name"), str):
        given = (
            call[key] for key in ("arguments", "parameters", "args") if key in call
        )
        return written_call(call["name"], next(given, {}))
    if not (name := _XML_NAME.match(text.strip())):
        return ""
    arguments = {key: value.strip() for key, value in _XML_ARGUMENT.findall(text)}
    return written_call(name[1] or name[2], arguments)


def _split_prompt(text: str, prompt: str) -> tuple[dict[str, str], str]:
    """A prompt that explains the tags holds them all, and is no part of the rollout."""
    before, marker, after = text.partition(_CHATML_REPLY)
    if marker:
        return dict(_CHATML_TURN.findall(before)), after
    if _EXAMPLE in text and (asked := text.find("Question:", text.find(_EXAMPLE))) > 0:
        question, _, after = text[asked:].partition("\n")
        return {"user": text[:asked] + question}, after
    return {"user": prompt}, text.removeprefix(prompt)
