"""A team's turns as chat messages. Subclasses supply questions and grade answers."""

import abc
import dataclasses
import functools
import re
import string
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax.models import StopRule
from credax.tasks._split import shared
from credax.tasks._task import Spec
from credax.tasks._teams._task import Result, State, TeamTask
from credax.tasks._teams._team import remembering, turns_that
from credax.tasks._text import TextTask, chat_frame
from credax.trajectory import Tokens

ABSTAIN = "unknown"
_LETTERS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+-"
_FORMS = {
    "message": "",
    "answer": "End with <answer> your answer </answer>.",
    "search": "Write one search query, and nothing else.",
    "choose": "Reply with its letter alone.",
    "rate": "Reply with one digit, from 1 for little to 9 for nearly all.",
}
_MAY_ABSTAIN = f"If the evidence is not enough, answer {ABSTAIN}."
_MODES = ("Compete: find their mistakes.", "Cooperate: build on what is sound.")
_VERDICTS = ("The team's answer was wrong.", "The team's answer was right.")


class Grade(NamedTuple):
    score: float
    right: bool
    plain: str  # Equal for equal answers.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTeam(TeamTask, TextTask):
    """Each role has a chat of its own. What it hears arrives as the sender's tokens.

    Attributes:
        max_action_tokens: The longest turn that an agent may write.
        prompts: By role name, what stands before the question; by default the name.
        format_reward: The part of the reward that is paid for any answer in its tags.
    """

    max_action_tokens: int = 256
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    format_reward: float = 0.0

    def __post_init__(self) -> None:
        if self._training:  # Its shape may lack a role that has a prompt.
            return
        check_fields(self, max_action_tokens=len(self._tagged(ABSTAIN)) + 4)
        check_range("format_reward", self.format_reward, 0, 1)
        for name, prompt in self.prompts.items():
            check_choice("role in prompts", name, self.shape.roles)
            if not isinstance(prompt, str):
                raise InputError(f"the prompt of {name} must be text, got {prompt!r}")
        if not self._end_ids:
            raise InputError("a team needs a tokenizer with an end-of-sequence token")
        _ = self.spec

    @functools.cached_property
    def spec(self) -> Spec:
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=len(self.shape.turns),
            max_action_tokens=self.max_action_tokens,
            max_length=self._longest_context(self._most_shown, self.max_action_tokens),
            roles=tuple(range(len(self.shape.roles))),
            num_problems=len(self._questions),
            stop=self._stop,
        )

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        turn, room = self.shape.turns[state.turn], self.max_action_tokens
        if turn.act == "choose":
            options = self._choice_tokens(state.turn)
            body = [options[jax.random.randint(key, (), 0, len(options))]]
        elif turn.act == "rate":
            body = self.encode(str(jax.random.randint(key, (), 1, 10)))
        else:
            text, answer = self._model_reply(state)
            body = self.encode(text)
            if turn.act == "answer":
                ending = self._tagged(answer)[-room:]
                return Tokens.of(body[: room - len(ending)] + ending, room)
        return Tokens.of([*body[: room - 1], self._end_ids[0]], room)

    def _begin(self, key: jax.Array, problem: jax.Array) -> int:
        return int(problem)

    def _observe(self, state: State) -> Tokens:
        state = jax.device_get(state)
        index, results = int(state.turn), state.results
        turn = self.shape.turns[index]
        outputs = [
            Tokens(*output).tolist() for output in zip(*results.output, strict=True)
        ]
        mode = turn.shows_mode and self.shape.cooperates(self._difficulty(state.world))
        own = np.flatnonzero(remembering(self.shape)[index])[:-1]
        ids = self._message(
            index,
            self.encode(self._questions[state.world].text),
            outputs,
            self._distractors(state) if turn.distractors else [],
            [_MODES[int(mode)], _VERDICTS[int(state.success > 0.5)]],
        )
        closed = own.size and results.closed[own[-1]]
        if closed and ids[0] in self._end_ids:
            del ids[0]  # The role has ended its reply itself.
        return Tokens.of(ids, self._observation_width)

    def _message(
        self,
        index: int,
        question: list[int],
        outputs: Sequence[list[int]],
        distractors: list[int],
        notes: list[str],
    ) -> list[int]:
        """The user's message before a turn. `notes` are the mode and the verdict."""
        roles, turns = self.shape.roles, self.shape.turns
        turn, first = turns[index], remembering(self.shape)[index].sum() == 1
        before, after = chat_frame(self.tokenizer, follow_up=not first)
        ids, name = list(before), roles[turn.role]
        if first:
            prompt = self.prompts.get(name, f"You are the team's {name}.")
            ids += self.encode(f"{prompt}\nQuestion: ") + question + self.encode("\n")
        for letter, heard in zip(_LETTERS, turn.hears, strict=False):
            label = (
                "Found" if turns[heard].act == "search" else roles[turns[heard].role]
            )
            if outputs[heard]:
                ids += self.encode(f"{letter if turn.act == 'choose' else label}: ")
                ids += outputs[heard] + self.encode("\n")
        if distractors:
            ids += self.encode("Found: ") + distractors + self.encode("\n")
        words = [notes[0] * turn.shows_mode, notes[1] * (turn.act == "rate"), turn.ask]
        words += [_FORMS[turn.act], _MAY_ABSTAIN * turn.may_abstain]
        return ids + self.encode(" ".join(filter(None, words))) + after

    def _act(self, state: State, action: Tokens) -> tuple[Result, dict[str, Any]]:
        turn, written = self.shape.turns[state.turn], action.tolist()
        ids = self._plain(action)
        text, closed = self.decode(ids), any(x in self._end_ids for x in written[-1:])
        tagged = re.findall(r"<answer>(.*?)</answer>", text, re.DOTALL)
        cut_off = len(written) == self.max_action_tokens and not (closed or tagged)
        fields: dict[str, Any] = {"malformed": not text.strip() or cut_off}
        if turn.act == "search":
            ids = self._look_up(text.strip())
        elif turn.act == "answer":
            fields = self._graded(state, tagged[0].strip() if tagged else "")
        elif turn.act == "choose":
            named = dict(zip(self._choice_tokens(state.turn), turn.hears, strict=True))
            choice = named.get(written[0], -1) if written else -1
            fields = {"choice": choice, "malformed": choice < 0}
        elif turn.act == "rate":
            digit = re.search("[1-9]", text)
            fields = {
                "rating": int(digit[0]) / 10 if digit else 0.5,
                "malformed": not digit,
            }
        found = [
            Tokens(*(x[search] for x in state.results.output)).tolist()
            for search in turns_that(self.shape, "search")
        ] + [ids] * (turn.act == "search")
        return Result(
            Tokens.of(ids, self._output_width),
            closed=closed,
            cut_off=cut_off,
            sufficient=self._suffices(state.world, found),
            **fields,
        ), {}

    def _graded(self, state: State, answer: str) -> dict[str, Any]:
        may_abstain = self.shape.turns[state.turn].may_abstain
        if may_abstain and answer.rstrip(".").casefold() == ABSTAIN:
            return {"abstained": True}
        if not answer:
            return {"malformed": True}
        score, right, plain = self._grade(state.world, answer)
        return {
            "answered": True,
            "identity": zlib.crc32(plain.encode()) >> 1,
            "score": self.format_reward + (1 - self.format_reward) * score,
            "right": right,
        }

    def _plain(self, action: Tokens) -> list[int]:
        """Without special tokens, with which one agent could forge another's chat."""
        return [token for token in action.tolist() if token not in self._special]

    def _tagged(self, answer: str) -> list[int]:
        return self.encode(f"<answer> {answer} </answer>")

    def _choice_tokens(self, turn: int) -> list[int]:
        letters = zip(_LETTERS, self.shape.turns[turn].hears, strict=False)
        return [self.encode(letter)[0] for letter, _ in letters]

    @property
    def _most_shown(self) -> list[int]:
        turns, widths = self.shape.turns, {"search": self._found_width}
        notes = [max(each, key=len) + " ..." for each in (_MODES, _VERDICTS)]
        outputs = [[0] * widths.get(t.act, self.max_action_tokens) for t in turns]
        question, distractor = (
            [0] * self._longest_question,
            [0] * self._distractor_width,
        )
        return [
            len(self._message(i, question, outputs, distractor * t.distractors, notes))
            for i, t in enumerate(turns)
        ]

    @functools.cached_property
    def _observation_width(self) -> int:
        return max(self._most_shown)

    @property
    def _output_width(self) -> int:
        return max(self.max_action_tokens, self._found_width)

    @shared
    def _longest_question(self) -> int:
        return max(
            len(self.encode(q.text))
            for q in self._train_questions + self._eval_questions
        )

    @shared
    def _stop(self) -> StopRule:
        return StopRule.at_strings(["</answer>"], self.tokenizer)

    @functools.cached_property
    def _special(self) -> frozenset[int]:
        added = self.tokenizer.added_tokens_decoder
        return frozenset(token for token, word in added.items() if word.special)

    # A task that has something to search overrides these five.
    _found_width = _distractor_width = 0

    def _look_up(self, query: str) -> list[int]:
        return []

    def _distractors(self, state: State) -> list[int]:
        return []

    def _suffices(self, problem: int, found: list[list[int]]) -> bool:
        return False

    @property
    def _questions(self) -> list[Any]:
        return self._eval_questions if self._training else self._train_questions

    @property
    @abc.abstractmethod
    def _train_questions(self) -> list[Any]:
        """Each has a `text`."""

    @property
    @abc.abstractmethod
    def _eval_questions(self) -> list[Any]: ...

    @abc.abstractmethod
    def _grade(self, problem: int, answer: str) -> Grade: ...

    @abc.abstractmethod
    def _difficulty(self, problem: int) -> Any:
        """From 0 to 1."""

    @abc.abstractmethod
    def _model_reply(self, state: State) -> tuple[str, str]:
        """The demonstration's text for this turn, and its answer if one is asked."""
