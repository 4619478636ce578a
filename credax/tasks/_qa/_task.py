"""Question answering with a search tool, in Search-R1's tags or in plain lines."""

import bisect
import dataclasses
import functools
from typing import Any, Self

import numpy as np

from credax._core.checks import (
    InputError,
    check_choice,
    check_fields,
)
from credax.tasks._chat._messages import Reply
from credax.tasks._episode import Episode
from credax.tasks._held_out import shared
from credax.tasks._inspection import advice_of
from credax.tasks._program import Position
from credax.tasks._protocols import Gold
from credax.tasks._qa._protocol import PROTOCOLS, Action, Protocol, verdict
from credax.tasks._qa._searchable import Searchable
from credax.tasks._qa._types import Passage, Question
from credax.tasks._task import Spec
from credax.trajectory import Tokens, Trajectory

_HINT_TOKENS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class QA(Searchable):
    """Answer a question by searching: by default the paragraphs of all given files.

    Output that holds no action, outside its `<think>` part, uses up the turn and gets a
    reminder. An episode that has not answered after `max_searches + 1` turns is
    truncated, and earns 0. The options for files and retrieval are `Searchable`'s.

    Attributes:
        protocol: With `tags`, the first complete `<search>` or `<answer>` pair that
            the policy writes is its action. With `lines`, it writes one line that
            starts with `Search:` or `Answer:`, and no chat template is used.
        reward: `f1` or `exact_match`. Success is always exact match. Where a
            question has several answers, both compare the lists.
        max_searches: The turns before the last, in which only an answer counts.
        max_action_tokens: The longest turn that the policy may write.
        prompt: The user's message, with `{question}` where the question goes. By
            default the protocol's own.
        answer_lead_in: Written before the gold answer when its likelihood is measured.
            The demonstrations answer after the same words. By default the protocol's
            own.
        feedback: Whether, in training only, `<check> draft </check>` or `Check: draft`
            has a draft verified. It uses up a turn.
    """

    protocol: str = "tags"
    reward: str = "f1"
    max_searches: int = 3
    max_action_tokens: int = 500
    prompt: str | None = None
    answer_lead_in: str | None = None
    feedback: bool = False

    def __post_init__(self) -> None:
        check_choice("protocol", self.protocol, PROTOCOLS)
        check_choice("reward", self.reward, ("f1", "exact_match"))
        check_fields(self, max_searches=0)
        # A stored config holds the words themselves, and is compared on resuming.
        for name in ("prompt", "answer_lead_in"):
            if getattr(self, name) is None:
                object.__setattr__(self, name, getattr(self._protocol, name))
        # Any less, and a demonstration would have no room for the answer.
        shortest = len(self._lead_in + self._closing("answer")) + 4
        check_fields(self, max_action_tokens=shortest)
        if "{question}" not in str(self.prompt):
            raise InputError("the prompt must contain {question}")
        super().__post_init__()

    @functools.cached_property
    def spec(self) -> Spec:
        turn = self.max_action_tokens + self._observation_width
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=self.max_searches + 1,
            max_action_tokens=self.max_action_tokens,
            max_length=self._prompt_width
            + self.max_searches * turn
            + self.max_action_tokens,
            num_problems=len(self._questions),
            stop=self._protocol.stop_rule(self._verbs),
        )

    @functools.cached_property
    def held_out(self) -> Self:
        return dataclasses.replace(
            self, _training=self._training or self, feedback=False
        )

    @property
    def provides(self) -> frozenset[str]:
        has_chains = any(question.chain for question in self._questions)
        offers = {"gold": True, "hint": True, "feedback": self.feedback}
        offers |= {"demonstrate": has_chains, "evidence": has_chains}
        return frozenset(name for name, is_offered in offers.items() if is_offered)

    def gold(self, state: Position) -> Gold:
        answer = self._answer(self._questions[state.problem])
        return Gold(
            lead_in=Tokens.of(self._lead_in),
            answer=Tokens.of(answer, self.max_action_tokens),
            blank=Tokens.of(self.encode(self._protocol.blank)),
        )

    def evidence(self, state: Position) -> Tokens:
        """The gold paragraphs, as if one search had returned them all."""
        width = self._protocol.results_width(self._longest_chain)
        chain = self._questions[state.problem].chain
        return Tokens.of(self._protocol.results(chain), width)

    def hint(self, state: Position, guide: Trajectory) -> Tokens:
        """The guide's searches and answer, without its reasoning, before the prompt."""
        actions = guide.actions(self.max_action_tokens)[0]
        written = (Tokens(*action).tolist() for action in zip(*actions, strict=True))
        steps = [self._parse(self._format.read(ids)) for ids in written]
        advice = advice_of(guide) or self._protocol.advice(steps)
        advice = self.decode(self.encode(advice)[:_HINT_TOKENS])
        ids = self._prompt(self._questions[state.problem], advice)[1]
        # Text that was cut may come to more tokens when it is encoded again.
        return Tokens.of(ids, self._prompt_width + 2 * _HINT_TOKENS)

    def _play(self, episode: Episode) -> bool:
        """Plays as Search-R1 does, with results in the assistant's one message."""
        question = self._questions[episode.problem]
        episode.show(self._message(question))
        (after, ids), found = (
            self._prompt(question),
            np.zeros(self._longest_chain, bool),
        )
        for turn in range(self.max_searches + 1):
            demonstration = functools.partial(
                self._demonstration, question, turn, after
            )
            written = episode.ask(ids, demonstration=demonstration)
            verb, argument = self._parse(self._format.read(written, after))
            answered = verb == "answer"
            goes_on = not answered and turn < self.max_searches
            searched = goes_on and verb == "search"
            passages = self._search(episode, argument) if searched else []
            gold = self._gold_among(passages, question)
            scores = question.scores(argument)
            if searched:
                told = self._protocol.results(passages)
            elif verb == "check":
                missing = len(question.chain) - int(found.sum())
                said = verdict(bool(scores["exact_match"]), missing)
                told = self.encode(self._protocol.feedback(said))
            else:
                told = self.encode(self._protocol.reminder)
            info = {
                "success": answered * scores["exact_match"],
                "f1": answered * scores["f1"],
                "answered": answered,
                "eligible": searched,
                "found_gold": gold.any(),
                "useful": (gold & ~found).any(),
                "recall": (gold & ~found).sum() / max(len(question.chain), 1),
                "hits": self._hits(passages, question),
                "wanted": np.arange(self._most_answers) < len(question.wanted),
                "malformed": verb is None,
                "executed": self._executed(written, (verb, argument)),
            }
            if self.feedback:
                info["feedback"] = goes_on and verb == "check"
            episode.report(answered * scores[self.reward], info)
            episode.show(self.decode(told * goes_on))
            if answered:
                return True
            ids, found = ids + written + told, found | gold
            after *= not written  # A template opens only the first thought.
        return False

    def _demonstration(
        self, question: Question, turn: int, after: str, key: Any
    ) -> list[int]:
        """Searches for each gold paragraph by its title, then gives the gold answer."""
        if turn < min(len(question.chain), self.max_searches):
            opening = self.encode(self._protocol.search_lead_in)
            closing = self._closing("search")
            body = self.encode(" " + question.chain[turn].title)
        else:
            opening, closing = self._lead_in, self._closing("answer")
            body = self._answer(question)
        opening = self._format.write(Reply(""), after, closed=False) + opening
        room = max(self.max_action_tokens - len(opening) - len(closing), 0)
        return opening + body[:room] + closing

    def _parse(self, reply: Reply) -> Action:
        return self._protocol.parse(reply, self._verbs)

    def _executed(self, ids: list[int], action: Action) -> np.ndarray:
        """True for the tokens of the action's tag pair or line, which ends it."""

        def cuts_action(start: int) -> bool:
            return self._parse(self._format.read(ids[start:])) != action

        start = len(ids)
        if action[0] is not None:
            start = bisect.bisect_left(range(len(ids)), True, key=cuts_action) - 1
        places = np.arange(self.max_action_tokens)
        return (start <= places) & (places < len(ids))

    def _gold_among(self, passages: list[Passage], question: Question) -> np.ndarray:
        # Another corpus cuts its articles differently, so there the title decides.
        end = 1 if self._searches_elsewhere else 2
        seen, found = {p[:end] for p in passages}, np.zeros(self._longest_chain, bool)
        found[: len(question.chain)] = [gold[:end] in seen for gold in question.chain]
        return found

    def _hits(self, passages: list[Passage], question: Question) -> np.ndarray:
        """Which answers the policy is shown. Each passage is one line."""
        lines = self._protocol.shown(passages).split("\n")
        hits = [any(map(item.is_in, lines)) for item in question.wanted]
        return np.pad(hits, (0, self._most_answers - len(hits)))

    @shared
    def _protocol(self) -> Protocol:
        return PROTOCOLS[self.protocol](self._format, self.passage_tokens)

    @property
    def _verbs(self) -> tuple[str, ...]:
        return ("search", "answer") + ("check",) * self.feedback

    @property
    def _remedies(self) -> dict[str, str]:
        return {"feedback": "set task_options.feedback"}

    def _prompt(self, question: Question, advice: str = "") -> tuple[str, list[int]]:
        return self._protocol.opening(self._message(question), advice)

    def _message(self, question: Question) -> str:
        offer = self._protocol.offer * self.feedback
        return offer + str(self.prompt).replace("{question}", question.text)

    def _answer(self, question: Question) -> list[int]:
        return self.encode(" " + question.answers[0])

    def _closing(self, verb: str) -> list[int]:
        return self.encode(self._protocol.closing(verb))

    @property
    def _lead_in(self) -> list[int]:
        return self.encode(str(self.answer_lead_in))

    @shared
    def _most_answers(self) -> int:
        return max(len(q.wanted) for q in self._train_questions + self._eval_questions)

    @shared
    def _prompt_width(self) -> int:
        questions = self._train_questions + self._eval_questions
        return max(len(self._prompt(question)[1]) for question in questions)

    @shared
    def _observation_width(self) -> int:
        results = self._protocol.results_width(self.top_k)
        notes = [self._protocol.reminder]
        notes += [self._protocol.feedback(verdict(False, 99))] * self.feedback
        return max(results, *(len(self.encode(note)) for note in notes))
