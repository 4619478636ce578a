"""Write a memory while reading sessions of text, then answer from it alone."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from credax._core.checks import InputError, check_choice, check_fields
from credax._core.hashing import json_digest
from credax.tasks._chat._format import CHARACTERS_PER_TOKEN, Chat
from credax.tasks._chat._messages import Reply
from credax.tasks._episode import Episode
from credax.tasks._held_out import shared
from credax.tasks._qa._files import QuestionFiles
from credax.tasks._qa._types import Passage, Question
from credax.tasks._task import Spec

_WRITER, _READER = range(2)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sessions(QuestionFiles):
    """A writer reads one session at a time, and adds an entry to a memory after each.

    It sees neither the question nor the earlier sessions. A reader then sees only the
    entries and the question, and its whole reply is the answer. The sessions are
    LongMemEval's chats, or the paragraphs that come with a question.

    Attributes:
        max_sessions: A longer history loses sessions that hold no evidence, down to so
            many; 0 keeps all.
        session_tokens: Each session, with its date or title, is cut to this many.
        max_action_tokens: The longest entry, and the longest answer.
        reward: `f1` or `exact_match`. Success is always exact match.
        writer_prompt: What stands before each session.
        reader_prompt: What stands before the entries.
    """

    max_sessions: int = 0
    session_tokens: int = 4096
    max_action_tokens: int = 128
    reward: str = "f1"
    writer_prompt: str = "Write a short note of the facts in this text, for later."
    reader_prompt: str = "Answer the question in a few words, from these notes."

    def __post_init__(self) -> None:
        check_fields(self, max_sessions=0, session_tokens=8, max_action_tokens=2)
        check_choice("reward", self.reward, ("f1", "exact_match"))
        super().__post_init__()
        for question in self._train_questions + self._eval_questions:
            if not question.passages:
                raise InputError(
                    f"{question.place}: the question has no sessions or paragraphs"
                )

    @functools.cached_property
    def spec(self) -> Spec:
        questions, action = (
            self._train_questions + self._eval_questions,
            self.max_action_tokens,
        )
        count = max(len(self._history(question)) for question in questions)
        writing = (
            len(self._format.prompt(self.writer_prompt + "\n\n")) + self.session_tokens
        )
        reading = len(self._opening) + count * (action + len(self.encode("\n")))
        reading += max(len(self._question(question)) for question in questions)
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=count + 1,
            max_action_tokens=action,
            max_length=max(writing, reading) + action,
            roles=(_WRITER, _READER),
            contexts=count + 1,  # One for each session, so that none grows with them.
            num_problems=len(self._questions),
            stop=self._format.stop_rule(),
        )

    @property
    def provides(self) -> frozenset[str]:
        return frozenset({"demonstrate"})

    @property
    def role_names(self) -> list[str]:
        return ["writer", "reader"]

    @property
    def fingerprint(self) -> str:
        return json_digest(self._content)

    def _play(self, episode: Episode) -> bool:
        question, chat = self._questions[episode.problem], self._format
        memory = list(self._opening)
        for session in self._history(question):
            episode.show(shown := self._session(session))
            copy = functools.partial(self._copy, _excerpt(session, question))
            ids = chat.prompt(f"{self.writer_prompt}\n\n{shown}")
            written = episode.ask(ids, _WRITER, demonstration=copy)
            # The reader gets the tokens themselves, so that each can be credited.
            kept = np.flatnonzero(chat.spoken(written))
            entry, info = [written[place] for place in kept], self._facts(question)
            info["useful"] = _holds_answer(self.decode(entry), question)
            info["stored_at"][kept] = len(memory) + np.arange(len(kept))
            episode.report(0.0, info)
            memory += entry + self.encode("\n") * bool(entry)
        episode.show(f"Question: {question.text}")
        copy = functools.partial(self._copy, question.answers[0])
        ids = memory + self._question(question)
        answer = chat.read(episode.ask(ids, _READER, demonstration=copy)).answer
        episode.report(
            question.scores(answer)[self.reward], self._facts(question, answer)
        )
        return True

    def _facts(self, question: Question, answer: str | None = None) -> dict[str, Any]:
        scores = question.scores(answer or "")
        return {
            "success": scores["exact_match"],
            "f1": scores["f1"],
            "answered": answer is not None,
            "eligible": answer is None,
            "useful": False,
            "stored_at": np.full(self.max_action_tokens, -1),
        }

    def _copy(self, text: str, key: Any) -> list[int]:
        """The demonstration: as much of the text as fits."""
        ending = self._format.write(Reply(""))
        return self._cut(text, self.max_action_tokens - len(ending)) + ending

    def _history(self, question: Question) -> list[Passage]:
        sessions = question.passages
        if not self.max_sessions:
            return list(sessions)

        def priority(index: int) -> tuple[bool, str]:
            # By a digest, so that the evidence keeps no telling place among the rest.
            session = sessions[index]
            return session not in question.chain, json_digest(session.text)

        count = max(self.max_sessions, sum(x in question.chain for x in sessions))
        kept = sorted(range(len(sessions)), key=priority)[:count]
        return [sessions[index] for index in sorted(kept)]

    def _session(self, session: Passage) -> str:
        text = f"{session.title}: {session.text}"
        return self.decode(self._cut(text, self.session_tokens))

    def _question(self, question: Question) -> list[int]:
        return self.encode(f"\nQuestion: {question.text}") + self._format.frame[1]

    def _cut(self, text: str, tokens: int) -> list[int]:
        return self.encode(text[: tokens * CHARACTERS_PER_TOKEN])[:tokens]

    @shared
    def _opening(self) -> list[int]:
        return self._format.frame[0] + self.encode(f"{self.reader_prompt}\n\n")

    @shared
    def _format(self) -> Chat:  # type: ignore[override]
        return Chat(self.tokenizer, self.template_options, thinking=False)


def _holds_answer(text: str, question: Question) -> bool:
    return any(item.is_in(text) for item in question.wanted)


def _excerpt(session: Passage, question: Question) -> str:
    """Returns the session from the sentence that holds the answer."""
    text = next((x for x in question.quotes if x in session.text), session.text)
    sentences = _SENTENCE_END.split(text)
    start = next((i for i, x in enumerate(sentences) if _holds_answer(x, question)), 0)
    return f"{session.title}: {' '.join(sentences[start:])}"
