"""Reads questions. The multi-hop sets', FlashRAG's and Search-R1's forms are here."""

import dataclasses
import os
from typing import Any

from credax._core.checks import InputError
from credax.data import check_whole, read_placed, structured
from credax.tasks._held_out import source_of
from credax.tasks._qa._histories import longmemeval_question
from credax.tasks._qa._lists import alce_question, fanout_question, qampari_question
from credax.tasks._qa._types import (
    Fact,
    Passage,
    Question,
    list_field,
    text_field,
    tidy,
)

# Each is known by a field that the multi-hop sets lack.
_OTHER_SETS = {
    "haystack_sessions": longmemeval_question,
    "answer_list": qampari_question,
    "answers": alce_question,
    "decomposition": fanout_question,
}


def read_questions(path: str | os.PathLike[str]) -> list[Question]:
    """Reads a file of questions, recognising each record's form by its fields.

    Args:
        path: UTF-8 JSON or JSON Lines under any name; gzipped if it ends in `.gz`.
            Or a table that ends in `.parquet`, `.csv` or `.tsv`.

    Raises:
        ValueError: Naming the file, the line and the fault of the first bad record.
    """
    found = read_placed(path, lambda x: (question_of(x), source_of(x)), "questions")
    return [
        dataclasses.replace(question, source=source, place=place)
        for place, (question, source) in found
    ]


def question_of(record: dict[str, Any]) -> Question:
    if record.get("answerable") is False:
        raise InputError("the question is marked unanswerable; use MuSiQue-Ans")
    field = "paragraphs" if record.get("paragraphs") else "context"
    native = record.get(field) and record.get("answer") is not None
    if not native and (record.keys() & {"golden_answers", "reward_model"}):
        return _open_question(record)
    for mark, read in _OTHER_SETS.items():
        if not native and record.get(mark) is not None:
            return read(record)
    text = text_field(record.get("question"), "question")
    answers = _accepted(record.get("answer"), "answer")
    aliases = [
        text_field(a, "answer_aliases")
        for a in list_field(record, "answer_aliases")
        if a
    ]
    if not record.get(field):
        raise InputError(
            "the record has neither 'context' nor 'paragraphs', nor 'golden_answers'"
        )
    return _with_passages(text, (*answers, *aliases), record, field)


def _open_question(record: dict[str, Any]) -> Question:
    """FlashRAG's form. Search-R1 adds columns to it, and may have only those."""
    text, answers = record.get("question"), record.get("golden_answers")
    try:
        if text is None and record.get("prompt"):
            text = structured(record["prompt"])[-1]["content"].split("Question: ", 1)[
                -1
            ]
        if answers is None and record.get("reward_model"):
            answers = record["reward_model"]["ground_truth"]["target"]
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(
            "expected 'prompt' as chat messages, and 'reward_model' with "
            "'ground_truth' and its 'target'"
        ) from error
    accepted = _accepted(structured(answers), "golden_answers")

    # FlashRAG keeps the multi-hop sets' own fields under `metadata`.
    metadata, text = record.get("metadata"), text_field(text, "question")
    if isinstance(metadata, dict):
        if isinstance(metadata.get("context"), dict) and metadata.get(
            "supporting_facts"
        ):
            return _with_passages(text, accepted, metadata, "context")
        if metadata.get("question_decomposition"):
            return _with_passages(text, accepted, metadata, "question_decomposition")
    return Question(text=text, answers=accepted, passages=(), chain=())


def _accepted(answers: Any, name: str) -> tuple[str, ...]:
    check_whole(answers, name)
    listed = answers if isinstance(answers, list) else [answers]
    given = [answer for answer in listed if str(answer).strip()] or [answers]
    return tuple(text_field(answer, name) for answer in given)


def _with_passages(
    text: str, answers: tuple[str, ...], record: dict[str, Any], field: str
) -> Question:
    read, form = _FORMS[field]
    try:
        passages, chain = read(record)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the field {error} is missing; expected {form}") from error
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"expected {form} ({error})") from error
    return Question(
        text=text,
        answers=answers,
        passages=tuple(passages),
        chain=tuple(dict.fromkeys(chain)),
        facts=_facts(record.get("evidences"), chain),
    )


def _facts(triples: Any, chain: list[Passage]) -> tuple[Fact, ...]:
    """Reads the triples of texts. Only synthesis needs them, so others are skipped."""
    # A title may end in brackets that tell namesakes apart.
    about = {p.title.partition(" (")[0].casefold(): p for p in chain}
    facts = []
    for triple in triples if isinstance(triples, list) else []:
        match triple:
            case [str(), str(), str()]:
                subject, relation, value = map(tidy, triple)
                source = about.get(subject.casefold())
                if source and relation and value and value in source.text:
                    facts.append(Fact(subject, relation, value, source))
    return tuple(facts)


def _hotpot(record: dict[str, Any]) -> tuple[list[Passage], list[Passage]]:
    passages = [
        _passage(
            title, sentences if isinstance(sentences, str) else " ".join(sentences)
        )
        for title, sentences in _pairs(record, "context", "sentences")
    ]
    by_title = {passage.title: passage for passage in reversed(passages)}
    titles = [
        tidy(str(title)) for title, _ in _pairs(record, "supporting_facts", "sent_id")
    ]
    # HotpotQA's full-wiki files may lack a gold paragraph.
    return passages, [by_title[title] for title in titles if title in by_title]


def _pairs(record: dict[str, Any], name: str, second: str) -> list[list[Any]]:
    """`[title, value]` pairs, which Hugging Face's HotpotQA holds as columns."""
    if isinstance(columns := record.get(name), dict):
        # FlashRAG's 2Wiki calls the sentences `content`.
        values = columns.get(second) or columns.get("content") or columns[second]
        return [list(p) for p in zip(columns["title"], values, strict=True)]
    if not all(isinstance(pair, list) for pair in list_field(record, name)):
        raise TypeError(f"an item of {name!r} is not a list")
    return list_field(record, name)


def _musique(record: dict[str, Any]) -> tuple[list[Passage], list[Passage]]:
    paragraphs = list_field(record, "paragraphs")
    ids = [int(p.get("idx", place)) for place, p in enumerate(paragraphs)]
    passages = [_passage(p["title"], p["paragraph_text"]) for p in paragraphs]
    hops = [
        hop.get("paragraph_support_idx")
        for hop in list_field(record, "question_decomposition")
    ]
    chain = [passages[ids.index(int(hop))] for hop in hops if hop is not None]
    marked = [
        a for a, p in zip(passages, paragraphs, strict=True) if p.get("is_supporting")
    ]
    return passages, chain or marked


def _hops(record: dict[str, Any]) -> tuple[list[Passage], list[Passage]]:
    """FlashRAG's MuSiQue, which has only the gold paragraphs."""
    gold = [hop.get("support_paragraph") for hop in record["question_decomposition"]]
    chain = [_passage(p["title"], p["paragraph_text"]) for p in gold if p]
    return chain, chain


_FORMS = {
    "question_decomposition": (
        _hops,
        "each hop's 'support_paragraph' with 'title' and 'paragraph_text'",
    ),
    "context": (
        _hotpot,
        "'context' as [title, [sentences]] pairs and 'supporting_facts' as "
        "[title, index] pairs",
    ),
    "paragraphs": (
        _musique,
        "'paragraphs' with 'title' and 'paragraph_text', whose 'idx' cover each "
        "'paragraph_support_idx' of 'question_decomposition'",
    ),
}


def _passage(title: Any, text: Any) -> Passage:
    if not isinstance(text, str):
        raise InputError(f"the text of {title!r:.40} must be text, got {text!r:.40}")
    return Passage(text_field(title, "title"), tidy(text))
