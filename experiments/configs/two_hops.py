"""2WikiMultihopQA's two-hop questions, with single sentences to search.

A sentence is a far shorter result than a paragraph, so a CPU can afford the episodes.
"""

import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

from cpu_setting import data_files

from credax._environment import cache_root
from credax._hashing import json_digest
from credax.tasks._qa._questions import tidy
from credax.tasks._records import read_each

HELD_OUT = 104
# The other types compare two things, so the question offers the answer.
_CHAINED = ("compositional", "inference")

Record = dict[str, Any]


def two_hop_files() -> dict[str, list[str]]:
    """Derives the `qa` task's `train_files`, `eval_files` and `corpus_files`."""
    sources = data_files("2wikimultihopqa/train.json.gz", "2wikimultihopqa/dev.json")
    records: list[Record] = [
        record
        for (path,) in sources.values()
        for record in read_each(path, dict, "questions")
    ]
    questions = {q["question"]: q for record in records for q in _two_hops(record)}
    train, held_out = _split(list(questions.values()))
    content = {"train": train, "eval": held_out, "corpus": _corpus(records)}

    folder = cache_root(None).absolute() / "two_hops" / json_digest(content)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.jsonl" for name in content}
    for name, path in paths.items():
        if not path.exists():
            # Runs that start together must not read each other's half-written files.
            partial = path.with_suffix(f".{os.getpid()}.partial")
            partial.write_text("".join(json.dumps(row) + "\n" for row in content[name]))
            partial.replace(path)
    return {f"{name}_files": [str(path)] for name, path in paths.items()}


def _two_hops(record: Record) -> Iterator[Record]:
    """The record with only its supporting sentences, in hop order; or nothing."""
    question, answer = tidy(record["question"]), record["answer"]
    if record["type"] not in _CHAINED or _holds(question, answer):
        return
    pages = dict(reversed(record["context"]))
    support = [
        (_name(title), pages[title][index])
        for title, index in record["supporting_facts"]
        if index < len(pages.get(title, ()))
    ]
    if not len(dict(support)) == len(support) == len(record["evidences"]) == 2:
        return
    link = record["evidences"][0][2]
    for hops in itertools.permutations(support):
        (start, first), (_, second) = hops
        if _holds(question, start) and _holds(first, link) and _holds(second, answer):
            yield {
                "question": question,
                "answer": answer,
                "context": [[title, [sentence]] for title, sentence in hops],
                "supporting_facts": [[title, 0] for title, _ in hops],
                "evidences": record["evidences"],
            }
            return


def _split(questions: list[Record]) -> tuple[list[Record], list[Record]]:
    """Questions that share a page stay together, so no held-out fact is trained on."""
    train = sorted(questions, key=lambda question: json_digest(question["question"]))
    held_out: list[Record] = []
    while train and len(held_out) < HELD_OUT:
        joining = train[:1]
        while joining:
            held_out += joining
            train = [question for question in train if question not in joining]
            taken = set().union(*map(_subjects, joining))
            joining = [question for question in train if taken & _subjects(question)]
    return train, held_out


def _subjects(question: Record) -> set[str]:
    """A page's title and its facts' subject may be spelt differently."""
    return {entry[0] for entry in question["context"] + question["evidences"]}


def _corpus(records: list[Record]) -> list[Record]:
    """Earlier sentences come first, since BM25 gives ties to the earlier entry."""
    sentences = {
        (index, _name(title), tidy(sentence))
        for record in records
        for title, paragraph in record["context"]
        for index, sentence in enumerate(paragraph)
    }
    # BM25 favours short sentences, but a page's first, often long, says the most.
    # With the title before it, a search for the title finds it more often.
    entries = dict.fromkeys(
        f'"{title}"\n' + f"{title}: " * (index == 0) + text
        for index, title, text in sorted(sentences)
        if text
    )
    return [{"id": str(n), "contents": entry} for n, entry in enumerate(entries)]


def _name(title: str) -> str:
    """Without the brackets that tell namesakes apart, which no sentence gives away."""
    return tidy(title).partition(" (")[0]


def _holds(text: str, part: str) -> bool:
    return tidy(part).casefold() in tidy(text).casefold()
