"""A team's turns as chat messages. Subclasses supply questions and grade answers."""

import abc
import dataclasses
import functools
import re
import string
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax.tasks._chat._conversation import Conversation
from credax.tasks._chat._format import Chat
from credax.tasks._chat._messages import Message, Reply, said
from credax.tasks._episode import Episode
from credax.tasks._held_out import shared
from credax.tasks._program import Program
from credax.tasks._task import Spec
from credax.tasks._teams._task import Result, TeamTask, blank_results, with_result
from credax.tasks._teams._team import Turn, remembering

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
class TextTeam(TeamTask, Program):
    """Each role has a chat of its own. It hears others' words, not their thoughts.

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
        _ = self.spec

    @functools.cached_property
    def spec(self) -> Spec:
        turns = len(self.shape.turns)
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=turns,
            max_action_tokens=self.max_action_tokens,
            max_length=self._longest_context(self._most_shown, self.max_action_tokens),
            roles=tuple(range(len(self.shape.roles))),
            contexts=turns * self._format.rewrites(),
            num_problems=len(self._questions),
            stop=self._format.stop_rule("</answer>"),
        )

    def _play(self, episode: Episode) -> bool:
        team, chat = self.shape, Conversation(episode, self._format)
        messages: list[list[Message]] = [[] for _ in team.roles]
        so_far: list[Result] = []
        results, success = blank_results(None, len(team.turns)), 0.0
        for index, turn in enumerate(team.turns):
            difficulty = self._difficulty(episode.problem)
            mode = turn.shows_mode and bool(team.cooperates(difficulty))
            message = self._message(
                index,
                self._questions[episode.problem].text,
                [result.output for result in so_far],
                self._distractors(episode, turn, so_far) if turn.distractors else "",
                [_MODES[mode], _VERDICTS[success > 0.5]],
            )
            episode.show(message)
            messages[turn.role].append(said("user", message))
            prompt = chat.prompt(messages[turn.role], role=turn.role)
            script = functools.partial(
                self._demonstration, episode.problem, so_far, prompt.text
            )
            reply = chat.ask(prompt, demonstration=script)
            messages[turn.role].append(reply.as_message())
            so_far.append(result := self._act(episode, reply, so_far))
            key = jax.random.wrap_key_data(jnp.asarray(episode.luck))
            results, report = self._record(
                key, index, results, result._replace(output=None)
            )
            reward, info = jax.device_get(report)
            episode.report(float(reward), info)
            success += float(info["success"])
        return True

    @functools.cached_property
    def _record(self) -> Callable[..., Any]:
        @functools.partial(jax.jit, static_argnums=1)
        def record(key: jax.Array, turn: int, results: Result, new: Result) -> Any:
            results = with_result(results, turn, new)
            return results, self._report(key, turn, results)

        return record

    def _demonstration(
        self, problem: int, so_far: list[Result], after: str, key: np.ndarray
    ) -> list[int]:
        turn, rng = self.shape.turns[len(so_far)], np.random.default_rng(key)
        opening = self._format.write(Reply(""), after, closed=False)
        ending = self._format.write(Reply(""))
        if turn.act == "choose":
            text = _LETTERS[rng.integers(len(turn.hears))]
        elif turn.act == "rate":
            text = str(rng.integers(1, 10))
        else:
            text, answer = self._model_reply(problem, so_far)
            ending = self._tagged(answer) if turn.act == "answer" else ending
        room = self.max_action_tokens - len(opening)
        return (
            opening + (self.encode(text)[: max(room - len(ending), 0)] + ending)[-room:]
        )

    def _message(
        self,
        index: int,
        question: str,
        outputs: Sequence[str],
        distractors: str,
        notes: list[str],
    ) -> str:
        """The user's message before a turn. `notes` are the mode and the verdict."""
        roles, turns = self.shape.roles, self.shape.turns
        turn, lines = turns[index], []
        if remembering(self.shape)[index].sum() == 1:
            name = roles[turn.role]
            lines += [self.prompts.get(name, f"You are the team's {name}.")]
            lines += [f"Question: {question}"]
        for letter, heard in zip(_LETTERS, turn.hears, strict=False):
            label = (
                "Found" if turns[heard].act == "search" else roles[turns[heard].role]
            )
            if outputs[heard]:
                lines += [
                    f"{letter if turn.act == 'choose' else label}: {outputs[heard]}"
                ]
        lines += [f"Found: {distractors}"] * bool(distractors)
        words = [notes[0] * turn.shows_mode, notes[1] * (turn.act == "rate"), turn.ask]
        words += [_FORMS[turn.act], _MAY_ABSTAIN * turn.may_abstain]
        return "\n".join([*lines, " ".join(filter(None, words))])

    def _act(self, episode: Episode, reply: Reply, so_far: list[Result]) -> Result:
        turns, text = self.shape.turns, reply.answer
        turn = turns[len(so_far)]
        tagged = re.findall(r"<answer>(.*?)</answer>", text, re.DOTALL)
        is_full = len(reply.ids) == self.max_action_tokens
        cut_off = is_full and not (reply.is_closed or tagged)
        fields: dict[str, Any] = {"malformed": not text or cut_off}
        if turn.act == "search":
            text = self._look_up(episode, text)
        elif turn.act == "answer":
            answer = tagged[0].strip() if tagged else ""
            fields = self._graded(episode.problem, turn, answer)
        elif turn.act == "choose":
            named = dict(zip(self._choice_tokens(len(so_far)), turn.hears, strict=True))
            # The first token after any thought. A method may ask for its chance.
            ids = reply.ids if text == reply.content.strip() else self.encode(text)
            choice = named.get(ids[0], -1) if ids else -1
            fields = {"choice": choice, "malformed": choice < 0}
        elif turn.act == "rate":
            digit = re.search("[1-9]", text)
            fields = {
                "rating": int(digit[0]) / 10 if digit else 0.5,
                "malformed": not digit,
            }
        outputs = zip(turns, [*(x.output for x in so_far), text], strict=False)
        found = [output for each, output in outputs if each.act == "search"]
        return Result(
            text,
            spoke=bool(reply.ids),
            cut_off=cut_off,
            sufficient=self._suffices(episode.problem, found),
            **fields,
        )

    def _graded(self, problem: int, turn: Turn, answer: str) -> dict[str, Any]:
        if turn.may_abstain and answer.rstrip(".").casefold() == ABSTAIN:
            return {"abstained": True}
        if not answer:
            return {"malformed": True}
        score, right, plain = self._grade(problem, answer)
        return {
            "answered": True,
            "identity": zlib.crc32(plain.encode()) >> 1,
            "score": self.format_reward + (1 - self.format_reward) * score,
            "right": right,
        }

    def _tagged(self, answer: str) -> list[int]:
        return self.encode(f"<answer> {answer} </answer>")

    def _choice_tokens(self, turn: int) -> list[int]:
        letters = zip(_LETTERS, self.shape.turns[turn].hears, strict=False)
        return [self.encode(letter)[0] for letter, _ in letters]

    @property
    def _most_shown(self) -> list[int]:
        turns, widths = self.shape.turns, {"search": self._found_width}
        notes = [max(each, key=len) for each in (_MODES, _VERDICTS)]
        outputs = [widths.get(turn.act, self.max_action_tokens) for turn in turns]
        return [
            len(self.encode_chat(self._message(i, "", "?" * len(turns), "?", notes)))
            + self._longest_question * int(remembering(self.shape)[i].sum() == 1)
            + sum(outputs[heard] for heard in turn.hears)
            + self._distractor_width * turn.distractors
            for i, turn in enumerate(turns)
        ]

    @shared
    def _longest_question(self) -> int:
        return max(
            len(self.encode(q.text))
            for q in self._train_questions + self._eval_questions
        )

    @shared
    def _format(self) -> Chat:  # type: ignore[override]
        return Chat(self.tokenizer, self.template_options)

    # A task that has something to search overrides these five.
    _found_width = _distractor_width = 0

    def _look_up(self, episode: Episode, query: str) -> str:
        return ""

    def _distractors(self, episode: Episode, turn: Turn, so_far: list[Result]) -> str:
        return ""

    def _suffices(self, problem: int, found: list[str]) -> bool:
        return False

    @property
    def _questions(self) -> list[Any]:
        return self._eval_questions if self._training else self._train_questions

    @property
    @abc.abstractmethod
    def _train_questions(self) -> list[Any]:
        """Returns the training questions, each of which has a `text`."""

    @property
    @abc.abstractmethod
    def _eval_questions(self) -> list[Any]: ...

    @abc.abstractmethod
    def _grade(self, problem: int, answer: str) -> Grade: ...

    @abc.abstractmethod
    def _difficulty(self, problem: int) -> Any:
        """Returns a problem's difficulty, from 0 to 1."""

    @abc.abstractmethod
    def _model_reply(self, problem: int, so_far: list[Result]) -> tuple[str, str]:
        """The demonstration's next text, and its answer if one is asked."""
