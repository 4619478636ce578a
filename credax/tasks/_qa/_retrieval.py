"""Search over passages: by keywords in memory, or through a retrieval server."""

import http.client
import json
import logging
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax.data import located, read_each
from credax.tasks._qa._answers import UNSPACED
from credax.tasks._qa._types import Passage, tidy

_PAUSES = (0, 1, 4)  # Seconds before each attempt.
_TERM = rf"[{UNSPACED}]|[^\W{UNSPACED}]{{2,}}"
_MAX_BYTES = 10**9


class BM25:
    """A BM25 index over titles and text. Ties go to the earlier passage."""

    def __init__(self, passages: Iterable[Passage]):
        self._passages = list(dict.fromkeys(passages))
        self._index = _bm25s().BM25()
        documents = _terms([f"{p.title} {p.text}" for p in self._passages])
        self._index.index(documents, show_progress=False)

    def search(self, queries: list[str], top_k: int) -> list[list[Passage]]:
        """The best passages that share a word with each query; maybe none."""
        return [self._best(terms, top_k) if terms else [] for terms in _terms(queries)]

    def _best(self, terms: list[str], top_k: int) -> list[Passage]:
        scores = self._index.get_scores(terms)
        matches = np.flatnonzero(scores > 0)
        best = matches[np.argsort(-scores[matches], kind="stable")[:top_k]]
        return [self._passages[index] for index in best]


def _bm25s() -> ModuleType:
    """Importing it starts JAX's backend, and turns on its own debug messages."""
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)
    return bm25s


def _terms(texts: list[str]) -> list[list[str]]:
    return _bm25s().tokenize(
        texts,
        token_pattern=_TERM,
        stopwords="en",
        return_ids=False,
        show_progress=False,
    )


class RetrievalServer:
    """A client of Search-R1's `/retrieve`, which takes many queries in one request."""

    def __init__(self, url: str, timeout: float):
        self._url, self._timeout = url, timeout

    def search(self, queries: list[str], top_k: int) -> list[list[Passage]]:
        body = self._post({"queries": queries, "topk": top_k, "return_scores": True})
        try:
            results = json.loads(body)["result"]
            return [
                [as_passage(hit["document"]) for hit in hits[:top_k]]
                for _, hits in zip(queries, results, strict=True)
            ]
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._url} did not answer with a 'result' of 'document's for each "
                f"query, but with {body[:120]!r}"
            ) from error

    def _post(self, payload: object) -> bytes:
        request = urllib.request.Request(
            self._url,
            json.dumps(payload).encode(),
            {"Content-Type": "application/json"},
        )
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                with urllib.request.urlopen(request, timeout=self._timeout) as response:
                    return response.read()
            except (OSError, http.client.HTTPException) as error:
                failure = error
        raise InputError(
            f"the retriever at {self._url} failed {len(_PAUSES)} times: {failure}"
        ) from failure


def read_corpus(path: str) -> list[Passage]:
    file = Path(located(path)).expanduser()
    if file.is_file() and (size := file.stat().st_size) > _MAX_BYTES:
        raise InputError(
            f"{path} has {size / 1e9:.1f} GB, but a corpus that is indexed in memory "
            f"may have {_MAX_BYTES / 1e9:g}; serve it, and set retriever_url"
        )
    return read_each(path, as_passage, "passages")


def as_passage(document: dict[str, Any]) -> Passage:
    """Reads `contents`, whose first line is the title, or `title` and `text`."""
    title, text = document.get("title"), document.get("text")
    if isinstance(contents := document.get("contents"), str):
        first, newline, rest = contents.partition("\n")
        title, text = (first, rest) if newline else (title, contents)
    if not isinstance(text, str):
        raise InputError("a passage needs 'contents' or 'text'")
    title = tidy("" if title is None else str(title))
    quoted = len(title) > 1 and title[0] == title[-1] == '"'
    return Passage(title[1:-1] if quoted else title, tidy(text))
