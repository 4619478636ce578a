"""Lays an episode out as tokens, in parts that a coalition keeps or drops."""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from credax.models._pretrained import Tokenizer
from credax.tasks._text import chat_frame, encode_text
from credax.traces._episode import Episode
from credax.traces._shortening import SHORTENED, common_cap, cut
from credax.traces._targets import Target

MAX_TARGET_TOKENS = 128
_CHARACTERS_PER_TOKEN = 32  # More than any text has, so that a huge one is cut fast.
_MAX_NAME_TOKENS = 24
_LEAD_IN = "The answer is"

Ids = list[int]
Pair = tuple[np.ndarray, Ids]  # A context, and what is scored after it.


class TurnIds(NamedTuple):
    speaker: Ids
    action: Ids
    rest: Ids


class Reading(NamedTuple):
    """Tokens whose log-probability, after the turns and `tail`, counts by `sign`."""

    tail: Ids
    ids: Ids
    sign: int = 1


class Layout(NamedTuple):
    head: Ids
    turns: list[TurnIds]  # Those before the target.
    readings: list[Reading]
    flags: list[str]

    def context(self, kept: Iterable[int], tail: Ids) -> np.ndarray:
        parts = (part for turn in kept for part in self.turns[turn])
        return np.fromiter(itertools.chain(self.head, *parts, tail), np.int32)

    def action_without(self, removed: int, turn: int) -> Pair:
        speaker, action, _ = self.turns[turn]
        return self.context((i for i in range(turn) if i != removed), speaker), action


def lay_out(
    episode: Episode, target: Target, tokenizer: Tokenizer, limit: int
) -> Layout:
    """The episode is one message of the user's, and an answer the model's reply.

    An action is scored where it stands in that message. Log text never becomes a
    special token.
    """

    def encode(text: str) -> Ids:
        return encode_text(tokenizer, cut(text, _CHARACTERS_PER_TOKEN * limit))

    def speaker(name: str) -> Ids:
        return cut(encode(f"{name}:"), _MAX_NAME_TOKENS)

    opening, closing = chat_frame(tokenizer)
    wanted = [encode(f" {text}") for text in (target.text, target.against) if text]
    targets = [ids[: min(MAX_TARGET_TOKENS, limit // 4)] for ids in wanted]
    flags = ["target cut"] * (targets != wanted)
    turns = episode.turns[: target.before]
    is_qa = episode.kind == "qa"
    texts = [
        f"{episode.system}\n\n" * bool(episode.system),
        f" {episode.prompt}"
        if is_qa
        else f"{episode.prompt}\n\n" * bool(episode.prompt),
        *(f" {turn.action}" for turn in turns),
        *(f"\n{turn.observation}" * bool(turn.observation) for turn in turns),
    ]
    pieces, gap = list(map(encode, texts)), encode("\n\n")
    names = list(map(functools.cache(speaker), (turn.agent for turn in turns)))
    end = speaker(target.agent) if target.agent else closing + encode(_LEAD_IN)

    label = encode("Question:") * is_qa
    fixed = [opening, label, end, max(targets, key=len), *names, gap * len(turns)]
    lengths = list(map(len, pieces))
    cap = common_cap(lengths, limit - sum(map(len, fixed)))
    system, prompt, *rest = (cut(piece, cap) for piece in pieces)
    laid = [
        TurnIds(name, action, seen + gap)
        for name, action, seen in zip(names, rest, rest[len(turns) :], strict=False)
    ]
    if is_qa:
        # The question follows its paragraphs, so that they can raise its likelihood.
        head, tail = opening, label + prompt + end
        laid = [TurnIds([], title + text, seen) for title, text, seen in laid]
    else:
        head, tail = opening + system + prompt, end
    readings = [Reading(tail, *x) for x in zip(targets, (1, -1), strict=False)]
    if target.kind == "question_and_gold":
        readings.append(Reading(label, prompt))
    return Layout(head, laid, readings, flags + [SHORTENED] * (cap < max(lengths)))
