"""Names the turn at which a failed run went wrong, by asking a judge."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from credax.credit import search_first_error
from credax.traces._episode import Episode
from credax.traces._examiners import (
    Finding,
    JudgeFailed,
    LocalExaminer,
    ServerExaminer,
)
from credax.traces._model import Model
from credax.traces._options import Options
from credax.traces._relays import relays
from credax.traces._scorer import (
    JUDGE_FAILED,
    SHORTENED,
    Cost,
    Row,
    Scorer,
    Verdict,
    blamed,
    check_failed,
    stands_as_failed,
)
from credax.traces._targets import Unusable
from credax.traces._transcript import Transcript

NO_REASON = "the judge gave no reason"


class Blame(Scorer):
    """Blames one agent's turn in each failed run, with a probability and a reason.

    The search `whole` reads the run in one call, after A2P (arXiv:2509.10401). `bisect`
    and `linear` ask whether a mistake has been made by some turn, and then make one
    more call about the turn that they find.

    A server writes the reason and states its confidence. A local model's confidence
    comes from the options' likelihoods, and its reason says what was asked. Neither
    confidence is calibrated: 0.9 does not mean right nine times in ten.
    """

    def __init__(
        self, options: Options, model: Model | None, say: Callable[[str], None]
    ):
        self._search, self._say = options.search, functools.cache(say)
        self._examiner = (
            ServerExaminer(options) if model is None else LocalExaminer(options, model)
        )
        self._connect = functools.cache(self._examiner.judge.check_connection)

    def cost(self, episode: Episode) -> Cost:
        """Bounds the cost: no prompt is much longer than that of the whole run."""
        run, examiner = self._transcript(episode), self._examiner
        asked = len(run.steps) - 1
        verdicts = {"whole": 0, "bisect": asked.bit_length(), "linear": asked}
        try:
            longest = examiner.count(examiner.prompt(run))
            flags = [SHORTENED] * (run.kept < 1)
        except Unusable:
            if self._search == "whole":
                raise
            longest, flags = examiner.limit, [SHORTENED]  # Its start may still fit.
        return Cost((verdicts[self._search] + 1) * longest, longest, flags)

    def score(self, episode: Episode, longest: int) -> Verdict:
        run = self._transcript(episode)
        self._connect()
        try:
            if self._search == "whole":
                found = self._examiner.find(run)
            else:
                found = self._explained(run, self._first_error(run))
        except JudgeFailed as error:
            self._say(JUDGE_FAILED + error.reply.detail)
            raise Unusable(JUDGE_FAILED + error.reply.failure) from None
        fields = {
            "target": {"kind": "failure", "text": ""},
            "blame": blamed(episode, *found),
            "kept": round(run.kept, 4),
        }
        turns = {i: (float(-(i == found.step)), np.nan) for i in run.steps}
        flags = [SHORTENED] * (run.kept < 1) + [NO_REASON] * (not found.reason)
        return Verdict(turns, {}, flags, fields)

    def accepts(self, row: Row, episode: Episode) -> bool:
        is_relay = "blame" in row and row["blame"]["index"] in relays(episode)
        return stands_as_failed(row, episode) and not is_relay

    def _transcript(self, episode: Episode) -> Transcript:
        check_failed(episode)
        return Transcript(episode, self._examiner.limit, self._examiner.count)

    def _first_error(self, run: Transcript) -> int:
        def on_track(_: int, asked: jax.Array) -> jax.Array:
            fine, places = np.zeros(len(asked), bool), np.flatnonzero(asked)
            steps = [run.steps[place] for place in places]
            fine[places] = self._examiner.are_on_track(run, steps)
            return jnp.asarray(fine)

        everyone = jnp.ones(len(run.steps), bool)
        return run.steps[int(search_first_error(on_track, everyone, self._search))]

    def _explained(self, run: Transcript, step: int) -> Finding:
        """The step stands, even if the judge can give verdicts and nothing more."""
        try:
            return self._examiner.explain(run, step)
        except Unusable as reason:
            self._say(f"{NO_REASON}: {reason}")
        except JudgeFailed as error:
            if error.reply.failure != "malformed":
                raise
            self._say(f"{NO_REASON}: {error.reply.detail}")
        return Finding(step, None, "")
