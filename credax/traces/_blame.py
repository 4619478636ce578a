"""Names the turn at which a failed run first went wrong, by asking a judge."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from credax._options import InputError
from credax.credit._teams._blame import search_first_error
from credax.judges import LocalJudge, OpenAIJudge
from credax.judges._language_model import LanguageModelJudge
from credax.judges._prompts import write_prompt
from credax.methods._teams._blame import OFF_TRACK
from credax.tasks._text import encode_chat
from credax.traces._episode import Episode
from credax.traces._model import Model
from credax.traces._options import Options
from credax.traces._scorer import Cost, Scorer, Verdict
from credax.traces._shortening import SHORTENED, common_cap, cut
from credax.traces._targets import Unusable

# A server's tokenizer and context are not known.
_SERVER_TOKENS, _CHARACTERS_PER_TOKEN = 32_000, 3
_REPLY_TOKENS = 8


class Blame(Scorer):
    def __init__(self, options: Options, model: Model | None):
        self._search = options.search
        self._judge: LanguageModelJudge
        self._count: Callable[[str], int]
        if model is None:
            self._judge = OpenAIJudge(url=options.judge_url, model=options.model)
            self._limit = options.max_tokens or _SERVER_TOKENS
            self._count = lambda text: len(text) // _CHARACTERS_PER_TOKEN
        elif model.step is None:
            self._judge = LocalJudge(model=options.model, dtype=options.dtype)
            self._limit = model.limit
            self._count = lambda text: len(encode_chat(model.tokenizer, text))
        else:
            raise InputError("a judge needs a model's folder; run credax export first")
        self._connect = functools.cache(self._judge._connect)

    def cost(self, episode: Episode) -> Cost:
        """At most: which prompts are asked depends on the verdicts."""
        prompt, flags = self._case(episode)
        calls = last = len(episode.turns) - 1
        calls = calls.bit_length() if self._search == "bisect" else calls
        longest = self._count(prompt(last))
        return Cost(calls * longest, longest, flags)

    def score(self, episode: Episode, longest: int) -> Verdict:
        prompt, flags = self._case(episode)
        self._connect()
        failures: set[str] = set()

        def on_track(step: int, asked: jax.Array) -> jax.Array:
            prompts = [prompt(turn) for turn in np.flatnonzero(asked).tolist()]
            replies = self._judge._replies(prompts, OFF_TRACK.options)
            failures.update(reply.failure for reply in replies.values())
            fine = np.zeros(len(asked), bool)
            fine[np.asarray(asked)] = [replies[p].choice == 0 for p in prompts]
            return jnp.asarray(fine)

        everyone = jnp.ones(len(episode.turns), bool)
        index = int(search_first_error(on_track, everyone, self._search))
        credit, turn = np.zeros(len(episode.turns)), episode.turns[index]
        credit[index] = -1
        fields = {
            "target": {"kind": "failure", "text": ""},
            "blame": {"index": index, "agent": turn.agent, "message": turn.message},
        }
        flags += [f"the judge failed: {name}" for name in sorted(failures - {""})]
        return Verdict(credit, np.full_like(credit, np.nan), {}, flags, fields)

    def _case(self, episode: Episode) -> tuple[Callable[[int], str], list[str]]:
        """The prompt about each turn, and any flags."""
        if episode.kind == "qa":
            raise Unusable("paragraphs take no blame")
        if _succeeded(episode):
            raise Unusable("the run succeeded")
        if not (turns := episode.turns):
            raise Unusable("no turn to blame")
        texts = [episode.system, episode.prompt]
        texts += [text for turn in turns for text in (turn.action, turn.observation)]
        lengths = list(map(len, texts))
        room = min(sum(lengths), 8 * self._limit)
        while True:
            cap = common_cap(lengths, room)
            prompt = functools.partial(_prompt, episode, cap)
            tokens = self._count(prompt(len(turns) - 1)) + _REPLY_TOKENS
            if tokens <= self._limit:
                return prompt, [SHORTENED] * (cap < max(lengths))
            if not cap:
                raise Unusable("too many turns for the model's context")
            room = int(0.95 * room * self._limit / tokens)


def _succeeded(episode: Episode) -> bool:
    if episode.reward is not None:
        return episode.reward >= 1
    return bool(own_answer(episode)) and is_right(episode)


def _prompt(episode: Episode, cap: int, last: int) -> str:
    head = {"instructions": episode.system, "task": episode.prompt}
    head["correct_answer"] = episode.gold[0] if episode.gold else ""
    turns = [
        {"turn": index + 1, "agent": turn.agent, "action": cut(turn.action, cap)}
        | ({"observation": cut(turn.observation, cap)} if turn.observation else {})
        for index, turn in enumerate(episode.turns[: last + 1])
    ]
    given = {name: cut(text, cap) for name, text in head.items() if text}
    return write_prompt(given | {"turns": turns}, last, OFF_TRACK)
