"""Lays an episode out as tokens, in parts that a coalition keeps or drops."""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from credax._core.text import without_middle
from credax.games import Turns
from credax.models import Tokenizer
from credax.tasks import CHARACTERS_PER_TOKEN, answering_frame, encode_text
from credax.traces._episode import Episode
from credax.traces._scorer import common_cap
from credax.traces._targets import Target, Unusable
from credax.trajectory import Tokens

_MAX_NAME_TOKENS = 24
_LEAD_IN = "The answer is"

Ids = list[int]
Pair = tuple[np.ndarray, Ids]  # A context, and what is scored after it.
BLANK = "..."
_FORM = re.compile(
    "("
    r"\s*</?[\w|]{1,40}>\s*"  # A tag.
    r"|(?:^|\n)[\w.-]{1,80}\((?=[{)])|[}\]]*\)(?=\n|\Z)"  # Around a call's arguments.
    r"|[{\[]?\"\w{1,40}\": ?|, (?=\"\w{1,40}\":)"  # Their names.
    r"|(?:^|\n)[A-Z]\w{1,20}(?: \w{1,12})?: ?(?:\w{1,40}\[)?|\](?=\n|\Z)"  # ReAct's.
    r"|\n?```\w*\n?"
    ")"
)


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
    joined: Turns  # Each turn, and then its form.
    turns: list[TurnIds]  # The target's, in order.
    readings: list[Reading]
    cut_turns: set[int]  # Places in `turns`.
    kept: float  # The share of the text's tokens.

    def context(
        self, keep: np.ndarray, tail: Ids, forms: np.ndarray | bool = False
    ) -> np.ndarray:
        """A turn that is not kept leaves its form where `forms` says so."""
        parts = np.stack([keep, ~keep & forms], -1).ravel()
        return np.asarray(self.joined.context(parts, Tokens.of(tail)).ids)

    def action_without(self, removed: int, turn: int) -> Pair:
        """The removed turn's form stays: it may be the only example of a call."""
        speaker, action, _ = self.turns[turn]
        each = np.arange(len(self.turns))
        kept = (each < turn) & (each != removed)
        return self.context(kept, speaker, each == removed), action


class Tokenized:
    """The episode is one message of the user's, and an answer the model's reply.

    An action is scored where it stands in that message. Log text never becomes a
    special token, and a target is never cut.
    """

    def __init__(
        self, episode: Episode, target: Target, tokenizer: Tokenizer, limit: int
    ):
        longest = CHARACTERS_PER_TOKEN * limit

        def encode(text: str) -> Ids:
            return encode_text(tokenizer, without_middle(text, longest))

        @functools.cache
        def speaker(name: str) -> Ids:
            return without_middle(encode(f"{name}:"), _MAX_NAME_TOKENS)

        self._kind, self._is_qa = target.kind, episode.kind == "qa"
        self._targets = [encode(f" {x}") for x in (target.text, target.against) if x]
        if 2 * max(map(len, self._targets)) > limit:
            raise Unusable("the target takes over half of the model's context")
        turns, asked = target.turns.values(), episode.prompt
        texts = [
            f"{episode.system}\n\n" * bool(episode.system),
            f" {asked}" if self._is_qa else f"{asked}\n\n" * bool(asked),
            *(f" {turn.action}" for turn in turns),
            *(f"\n{turn.observation}" * bool(turn.observation) for turn in turns),
        ]
        self._pieces, self._gap = list(map(encode, texts)), encode("\n\n")
        self._forms = [
            encode(f" {form_of(x.action)}") + encode(f"\n{BLANK}") * bool(x.observation)
            for x in turns
        ]
        self._total = sum(
            len(ids) * max(1, len(text) / longest)
            for text, ids in zip(texts, self._pieces, strict=True)
        )
        self._names = [speaker(turn.agent) for turn in turns]
        self._opening, closing = answering_frame(tokenizer)
        self._end = (
            speaker(target.agent) if target.agent else closing + encode(_LEAD_IN)
        )
        self._label = encode("Question:") * self._is_qa
        fixed = [self._opening, self._label, self._end, max(self._targets, key=len)]
        fixed += [*self._names, self._gap * len(turns)]
        self._room = limit - sum(map(len, fixed))

    def lay_out(self, whole: Collection[int] = ()) -> Layout:
        """Cuts the longest texts to fit the limit, but none of the `whole` turns."""
        count, lengths = len(self._names), list(map(len, self._pieces))
        spared = {2 + turn + offset for turn in whole for offset in (0, count)}
        spared |= {1} if self._kind == "question_and_gold" else set()
        others = [n for i, n in enumerate(lengths) if i not in spared]
        cap = common_cap(others, self._room - sum(lengths[i] for i in spared))
        pieces = [
            x if i in spared else without_middle(x, cap)
            for i, x in enumerate(self._pieces)
        ]
        system, prompt, *rest = pieces
        cut_turns = {i % count for i, x in enumerate(rest) if len(x) < lengths[2 + i]}
        turns = [
            TurnIds(name, action, seen + self._gap)
            for name, action, seen in zip(self._names, rest, rest[count:], strict=False)
        ]
        if self._is_qa:
            # The question follows its paragraphs, so that they can make it likelier.
            head, tail = self._opening, self._label + prompt + self._end
            turns = [TurnIds([], title + text, seen) for title, text, seen in turns]
        else:
            head, tail = self._opening + system + prompt, self._end
        readings = [
            Reading(tail, *x) for x in zip(self._targets, (1, -1), strict=False)
        ]
        if self._kind == "question_and_gold":
            readings.append(Reading(self._label, prompt))
        kept = sum(map(len, pieces)) / self._total
        parts = [head]
        for turn, form in zip(turns, self._forms, strict=True):
            whole_turn = turn.speaker + turn.action + turn.rest
            # At most as long as the turn, so that every context fits.
            form = form[: len(turn.action + turn.rest) - len(self._gap)]
            parts += [whole_turn, turn.speaker + form + self._gap]
        joined = Turns.of(*parts)
        return Layout(joined, turns, readings, cut_turns, kept)


def form_of(action: str) -> str:
    """Keeps an action's tags, labels and fences, and the names in its calls.

    Examples:
        >>> form_of('Let me look.\\nsearch({"query": "Wend", "top": 3})')
        '...\\nsearch({"query": "...", "top": ...})'
        >>> form_of("<think>Who (or what)?</think> <search> Wend </search>")
        '<think>...</think> <search> ... </search>'
        >>> form_of("Thought 1: I need its author.\\nAction 1: search[Wend]")
        'Thought 1: ...\\nAction 1: search[...]'
    """
    parts = _FORM.split(action)
    parts[::2] = map(_blank, parts[::2])
    return "".join(parts)


def _blank(content: str) -> str:
    if not re.search(r"\w", content):
        return content
    return f'"{BLANK}"' if content[0] == content[-1] == '"' else BLANK
