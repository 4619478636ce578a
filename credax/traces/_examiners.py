"""How a server, and a local model, name a step with a confidence and a reason."""

import abc
import dataclasses
import functools
import math
from typing import NamedTuple

from credax._core.options import from_mapping
from credax.judges import LocalJudge, OpenAIJudge, Reply
from credax.methods import OFF_TRACK
from credax.tasks import encode_chat
from credax.traces._model import Loaded, Model
from credax.traces._options import Options
from credax.traces._transcript import OPTION_TOKENS, Transcript

# A server's tokenizer and context are not known.
_SERVER_TOKENS, _CHARACTERS_PER_TOKEN, _WRITTEN_TOKENS = 32_000, 3, 1024

_WHICH = """\
That run failed. Find the decisive step: the earliest one that, done right, would have \
led to success. A slip that was repaired later is not decisive."""
_WHY = "That run failed, and step {step} is suspected. Judge that step and no other."
# The three stages of A2P, arXiv:2509.10401.
_WRITE = """
Reply with one JSON object that has these keys, in this order:
"cause": what the agent must have misread, assumed or not known, to act as it did.
"fix": the smallest change to that one action that removes the cause.
"outcome": how the next steps would go after the fix, and whether the run would succeed.
"step": the step's number, as the record gives it.
"reason": what went wrong there, in one short sentence.
"confidence": the probability, from 0 to 1, that this step is the decisive one."""
_PICK = "\nReply with that step's number and nothing else."


class Finding(NamedTuple):
    step: int
    probability: float | None
    reason: str


class JudgeFailed(Exception):
    def __init__(self, reply: Reply):
        self.reply = reply


class Examiner(abc.ABC):
    """Asks a judge about a run. It may raise `JudgeFailed` or `Unusable`."""

    judge: LocalJudge | OpenAIJudge
    limit: int  # Of a prompt and its reply, in tokens.

    @abc.abstractmethod
    def count(self, text: str) -> int:
        """A prompt's tokens."""

    @abc.abstractmethod
    def prompt(self, run: Transcript) -> str:
        """What `find` asks."""

    @abc.abstractmethod
    def find(self, run: Transcript) -> Finding:
        """Reads the whole run in one call."""

    @abc.abstractmethod
    def explain(self, run: Transcript, step: int) -> Finding:
        """About the step at which a search of verdicts ended."""

    def are_on_track(self, run: Transcript, steps: list[int]) -> list[bool]:
        prompts = list(map(run.up_to, steps))
        replies = self.judge._replies(prompts, OFF_TRACK.options)
        return [_checked(replies[prompt]).choice == 0 for prompt in prompts]


class ServerExaminer(Examiner):
    judge: OpenAIJudge

    def __init__(self, options: Options):
        given = {"model": options.model, "url": options.judge_url}
        given = options.judge_options | given
        self.judge = from_mapping(OpenAIJudge, given, "judge_options.")
        self.limit = options.max_tokens or _SERVER_TOKENS
        self._reply_tokens = min(_WRITTEN_TOKENS, self.limit // 4)

    def count(self, text: str) -> int:
        return len(text) // _CHARACTERS_PER_TOKEN

    def prompt(self, run: Transcript) -> str:
        return run.whole(_WHICH + _WRITE, self._reply_tokens)

    def find(self, run: Transcript) -> Finding:
        reply = self.judge._name_step(self.prompt(run), run.steps)
        self.judge._watch(reply)
        return Finding(_checked(reply).choice, reply.probability, reply.reason)

    def explain(self, run: Transcript, step: int) -> Finding:
        prompt = run.whole(_WHY.format(step=step) + _WRITE, self._reply_tokens)
        reply = _checked(self.judge._name_step(prompt, [step]))
        return Finding(step, reply.probability, reply.reason)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ModelJudge(LocalJudge):
    """Takes its weights from a `Model`, which may have been given them."""

    source: Model

    @functools.cached_property
    def _loaded(self) -> Loaded:
        return self.source.transformer, self.source.tokenizer


class LocalExaminer(Examiner):
    """Asks a local model. It samples no reason, which would cost and say little."""

    def __init__(self, options: Options, model: Model):
        given = options.judge_options | {"model": options.model, "dtype": options.dtype}
        checked = from_mapping(LocalJudge, given, "judge_options.")
        self.judge = _ModelJudge(**dataclasses.asdict(checked), source=model)
        self.limit, self._tokenizer = model.limit, model.tokenizer

    def count(self, text: str) -> int:
        return len(encode_chat(self._tokenizer, text))

    def prompt(self, run: Transcript) -> str:
        return run.whole(_WHICH + _PICK, OPTION_TOKENS)

    def find(self, run: Transcript) -> Finding:
        [reply] = self.judge._ask([self.prompt(run)], tuple(map(str, run.steps)))
        reason = "Asked for the decisive step, the judge found this one likeliest."
        step = run.steps[_checked(reply).choice]
        return Finding(step, round(reply.probability, 4), reason)

    def explain(self, run: Transcript, step: int) -> Finding:
        """The likelihood of no mistake by the step before, times that of one by it."""
        place, last = run.steps.index(step), run.steps[-1]
        # A run starts on track and ends off it, so neither end is asked about.
        sides = [x for x in run.steps[max(place - 1, 0) : place + 1] if x != last]
        # The cache holds no likelihoods.
        replies = self.judge._ask(list(map(run.up_to, sides)), OFF_TRACK.options)
        probability = math.prod((_checked(x).probability for x in replies), start=1.0)
        found = "only this last turn is left" if step == last else "here it said yes"
        reason = f"The judge was asked whether a mistake had been made yet; {found}."
        return Finding(step, round(probability, 4), reason)


def _checked(reply: Reply) -> Reply:
    if reply.failure:
        raise JudgeFailed(reply)
    return reply
