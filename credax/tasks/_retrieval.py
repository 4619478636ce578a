"""Keyword search over passages."""

import logging
from collections.abc import Iterable

import bm25s
import numpy as np

from credax.tasks._questions import Passage

# bm25s turns its own debug messages on when it is imported.
logging.getLogger("bm25s").setLevel(logging.WARNING)


class BM25:
    """A BM25 index over titles and text. Ties go to the earlier passage."""

    def __init__(self, passages: Iterable[Passage]):
        self._passages = list(dict.fromkeys(passages))
        self._index = bm25s.BM25()
        documents = _terms([f"{p.title} {p.text}" for p in self._passages])
        self._index.index(documents, show_progress=False)

    def search(self, query: str, top_k: int) -> list[Passage]:
        """The best passages that share a word with `query`; maybe none."""
        [terms] = _terms([query])
        if not terms:
            return []
        scores = self._index.get_scores(terms)
        matches = np.flatnonzero(scores > 0)
        best = matches[np.argsort(-scores[matches], kind="stable")[:top_k]]
        return [self._passages[index] for index in best]


def _terms(texts: list[str]) -> list[list[str]]:
    return bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False)
