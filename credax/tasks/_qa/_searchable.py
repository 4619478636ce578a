"""Questions, and the passages that are searched to answer them."""

import dataclasses
import functools

from credax._core.checks import (
    InputError,
    check_fields,
    check_range,
    check_url,
)
from credax._core.hashing import json_digest
from credax._core.options import Free
from credax.data import read_files
from credax.tasks._episode import Episode
from credax.tasks._held_out import shared
from credax.tasks._qa._files import QuestionFiles
from credax.tasks._qa._protocol import documents
from credax.tasks._qa._retrieval import BM25, RetrievalServer, read_corpus
from credax.tasks._qa._synthesis import synthesise_questions
from credax.tasks._qa._types import Passage, Question


@dataclasses.dataclass(frozen=True, kw_only=True)
class Searchable(QuestionFiles):
    """What `QA` and `QATeam` share.

    Attributes:
        top_k: Passages per search.
        passage_tokens: Each passage, with its title, is cut to this many tokens.
        corpus_files: Passages in FlashRAG's form, to be searched instead by BM25.
        retriever_url: The `/retrieve` address of a Search-R1 server, to be asked
            instead.
        retriever_timeout: Of one request, which holds a whole batch's queries; seconds.
        synthetic: Trains on up to this many more questions, made from the training
            files' facts; see `synthesise_questions`.
    """

    top_k: int = 3
    passage_tokens: int = 160
    corpus_files: tuple[str, ...] = ()
    retriever_url: Free[str] = ""
    retriever_timeout: Free[float] = 300.0
    synthetic: int = 0

    def __post_init__(self) -> None:
        check_fields(self, top_k=1, passage_tokens=8, synthetic=0)
        check_range("retriever_timeout", self.retriever_timeout, 0, strict=True)
        if self.retriever_url:
            check_url("retriever_url", self.retriever_url)
            if self.corpus_files:
                raise InputError("give corpus_files or retriever_url, not both")
        QuestionFiles.__post_init__(self)
        _ = self._corpus, self._longest_chain

    @property
    def fingerprint(self) -> str:
        content = self._content
        if self._searches_elsewhere:
            content.append(self._corpus)
        return json_digest(content)

    def check_connection(self) -> None:
        self._search_all([(self._questions[0].text, self.top_k)])

    def _search(self, episode: Episode, query: str, count: int = 0) -> list[Passage]:
        """Searches, in one request with the other episodes' queries."""
        wanted = query, count or self.top_k
        return episode.together(self._search_all, wanted) if query else []

    def _search_all(self, queries: list[tuple[str, int]]) -> list[list[Passage]]:
        def fetch(new: list[tuple[str, int]]) -> list[list[Passage]]:
            most = max(count for _, count in new)
            found = self._retriever.search([query for query, _ in new], top_k=most)
            return [x[:count] for x, (_, count) in zip(found, new, strict=True)]

        return self._recording.get(queries, fetch)

    @property
    def _searches_elsewhere(self) -> bool:
        return bool(self.corpus_files or self.retriever_url)

    def _documents(self, passages: list[Passage]) -> list[int]:
        return documents(self.tokenizer, passages, self.passage_tokens)

    @shared
    def _train_questions(self) -> list[Question]:
        return self._not_held_out + self._synthesised(self._not_held_out)

    def _synthesised(self, questions: list[Question]) -> list[Question]:
        if not self.synthetic:
            return []
        held_out = {frozenset(question.chain) for question in self._eval_questions}
        made = synthesise_questions(questions)
        if not (made := [q for q in made if frozenset(q.chain) not in held_out]):
            raise InputError(
                "synthetic needs train_files whose 'evidences' triples link up, as in "
                "2WikiMultihopQA"
            )
        return made[: self.synthetic]

    @functools.cached_property
    def _longest_chain(self) -> int:
        return max(len(q.chain) for q in self._train_questions + self._eval_questions)

    @shared
    def _corpus(self) -> list[Passage]:
        if self._searches_elsewhere:
            files = self.corpus_files
            return read_files("corpus_files", files, read_corpus) if files else []
        questions = self._train_questions + self._eval_questions
        for question in questions:
            if not question.passages:
                raise InputError(
                    f"{question.text!r} comes without paragraphs to search; set "
                    "corpus_files or retriever_url"
                )
        # Sorted, so that ties do not depend on the order of the files.
        return sorted(p for question in questions for p in question.passages)

    @shared
    def _retriever(self) -> BM25 | RetrievalServer:
        if self.retriever_url:
            return RetrievalServer(self.retriever_url, self.retriever_timeout)
        return BM25(self._corpus)
