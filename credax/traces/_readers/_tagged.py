"""Rollouts in one string, whose searches and results are marked by tags."""

import re

from credax.traces._episode import Episode, Turn
from credax.traces._readers._blocks import text_of

_TAG = re.compile(r"</?(search|answer|information|think)>|<\|begin_of_query\|>")
# A block that is never closed ends where the agent takes up its own tags again.
_RESULTS = re.compile(
    r"(?:<information>|<\|begin_of_documents\|>|<tool_response>)(.*?)"
    r"(?:</information>|<\|end_of_documents\|>|</tool_response>"
    r"|(?=<(?:think|search|answer)>|<\|begin_of_query\|>)|\Z)",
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
    *searches, closing = _RESULTS.split(_MARKER.sub("", rollout))
    turns = [
        Turn(
            agent="assistant", action=action.strip(), observation=x.strip(), calls=True
        )
        for action, x in zip(searches[::2], searches[1::2], strict=True)
    ]
    if closing := closing.strip():
        turns.append(Turn(agent="assistant", action=closing))
    return Episode(
        kind="tagged",
        system=head.get("system", "").strip(),
        prompt=head.get("user", "").strip(),
        turns=tuple(turns),
    )


def _split_prompt(text: str, prompt: str) -> tuple[dict[str, str], str]:
    """A prompt that explains the tags holds them all, and is no part of the rollout."""
    before, marker, after = text.partition(_CHATML_REPLY)
    if marker:
        return dict(_CHATML_TURN.findall(before)), after
    if _EXAMPLE in text and (asked := text.find("Question:", text.find(_EXAMPLE))) > 0:
        question, _, after = text[asked:].partition("\n")
        return {"user": text[:asked] + question}, after
    return {"user": prompt}, text.removeprefix(prompt)
