"""2WikiMultihopQA's two-hop questions, with single sentences to search.

A sentence is a far shorter result than a paragraph, so a CPU can afford the episodes.
Only questions that two searches by name can answer are kept. Those are about a hundred,
so all are held out, and the training questions are made from other records' facts.
"""

import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from cpu_setting import data_files

from credax._core.environment import cache_root
from credax._core.hashing import json_digest
from credax.data._records import read_each
from credax.tasks._qa._retrieval import BM25, as_passage
from credax.tasks._qa._types import tidy

TOP_K = 2
_RECORDS = 500  # Of each file; searching for all of a download's would take hours.
_SHOWN = 200  # Characters of a sentence; about what 64 tokens hold.
# The other types compare two things, so the question offers the answer.
_CHAINED = ("compositional", "inference")
_WORDINGS = {
    "date of birth": ("When was {} born?", "What is the date of birth of {}?"),
    "date of death": ("When did {} die?", "What is the date of death of {}?"),
    "country of citizenship": ("What nationality is {}?", "Which country is {} from?"),
    "place of birth": ("Where was {} born?", "What is the place of birth of {}?"),
    "place of death": ("Where did {} die?", "What is the place of death of {}?"),
}
# No other record asks for a place, so training's are read off the person's page.
_PLACE = r" ([A-Z]\w+(?: [A-Z]\w+)*)(?=[,.)]| –| in )"  # noqa: RUF001
_IN = r"(?: on)?(?: [\w ,]+\d{4},?)? in"
_AFTER_DATE = r"[^()–]*\d{4}(?:,? in|,)"  # noqa: RUF001
_PLACES = {
    "place of birth": rf"(?:[Bb]orn{_IN}|\({_AFTER_DATE}){_PLACE}",
    "place of death": rf"(?:died{_IN}|–{_AFTER_DATE}){_PLACE}",  # noqa: RUF001
}

Record = dict[str, Any]


def two_hop_files() -> dict[str, list[str]]:
    """Derives the `qa` task's `train_files`, `eval_files` and `corpus_files`."""
    sources = data_files("2wiki_train", "2wiki_dev")
    records: list[Record] = [
        record
        for (path,) in sources.values()
        for record in read_each(path, dict, "questions")[:_RECORDS]
    ]
    corpus = _corpus(records)
    retriever = BM25(map(as_passage, corpus))

    def questions(real: bool) -> list[Record]:
        found = {
            question["question"]: question
            for record in records
            if (record["type"] in _CHAINED) == real
            for question in _answerable(record, retriever)
        }
        return [found[text] for text in sorted(found)]

    held_out = questions(real=True)
    taken = {title for question in held_out for title, _ in question["context"]}
    train = [q for q in questions(real=False) if not taken & dict(q["context"]).keys()]
    content = {"train": train, "eval": held_out, "corpus": corpus}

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


def _answerable(record: Record, retriever: BM25) -> Iterator[Record]:
    """A question for each two linked facts that searches for their subjects show."""
    facts = record["evidences"]
    if record["type"] not in _CHAINED:
        facts = facts + list(_places(record))
    for first, second in itertools.permutations(facts, 2):
        (start, relation, link), (subject, asked, answer) = first, second
        if link != subject:
            continue
        if record["type"] in _CHAINED:
            question, answer = tidy(record["question"]), record["answer"]
        elif wordings := _WORDINGS.get(asked):
            wording = wordings[len(start) % len(wordings)]
            question = wording.format(f"the {relation} of film {start}")
        else:
            continue
        titles = [_name(start), _name(link)]
        results = zip(retriever.search(titles, TOP_K), (link, answer), strict=True)
        shown = [
            [
                passage.text
                for passage in passages
                if _holds(passage.text[:_SHOWN], fact)
            ]
            for passages, fact in results
        ]
        if all(shown) and not _holds(question, answer):
            yield {
                "question": question,
                "answer": answer,
                "context": [[t, s[:1]] for t, s in zip(titles, shown, strict=True)],
                "supporting_facts": [[title, 0] for title in titles],
            }


def _places(record: Record) -> Iterator[list[str]]:
    for title, sentences in record["context"]:
        for relation, pattern in _PLACES.items():
            if match := re.search(pattern, tidy(" ".join(sentences))):
                yield [_name(title), relation, match[1]]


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
