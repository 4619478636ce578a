"""Multi-hop questions from HotpotQA, 2WikiMultihopQA and MuSiQue files."""

import dataclasses
import os
import unicodedata
from typing import Any, NamedTuple

from credax._options import InputError
from credax.tasks._records import read_records


class Passage(NamedTuple):
    """A titled paragraph."""

    title: str
    text: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Question:
    """One record.

    Attributes:
        text: The question.
        answers: The gold answer, then its aliases.
        passages: The paragraphs that came with it, distractors included.
        chain: The gold paragraphs, in the order of the hops where the file gives it.
    """

    text: str
    answers: tuple[str, ...]
    passages: tuple[Passage, ...]
    chain: tuple[Passage, ...]


def read_questions(path: str | os.PathLike[str]) -> list[Question]:
    """Reads a file of questions, recognising each record's form by its fields.

    Args:
        path: UTF-8 JSON or JSON Lines under any name; gzipped if it ends in `.gz`.

    Raises:
        ValueError: Naming the file, the line and the fault of the first bad record.
    """
    questions = []
    for place, record in read_records(path):
        try:
            questions.append(_question(record))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    if not questions:
        raise InputError(f"{path} holds no questions")
    return questions


def _question(record: Any) -> Question:
    if not isinstance(record, dict):
        raise InputError(f"a record must be a JSON object, got {record!r:.40}")
    if record.get("answerable") is False:
        raise InputError("the question is marked unanswerable; use MuSiQue-Ans")
    text, answer = (_text(record.get(name), name) for name in ("question", "answer"))
    aliases = [_text(a, "answer_aliases") for a in _list(record, "answer_aliases") if a]
    field = "paragraphs" if record.get("paragraphs") else "context"
    if not record.get(field):
        raise InputError("the record has neither 'context' nor 'paragraphs'")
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
        answers=(answer, *aliases),
        passages=tuple(passages),
        chain=tuple(dict.fromkeys(chain)),
    )


def _hotpot(record: dict[str, Any]) -> tuple[list[Passage], list[Passage]]:
    passages = [
        _passage(
            title, sentences if isinstance(sentences, str) else " ".join(sentences)
        )
        for title, sentences in _pairs(record, "context", "sentences")
    ]
    by_title = {passage.title: passage for passage in reversed(passages)}
    titles = [
        _tidy(str(title)) for title, _ in _pairs(record, "supporting_facts", "sent_id")
    ]
    # HotpotQA's full-wiki files may lack a gold paragraph.
    return passages, [by_title[title] for title in titles if title in by_title]


def _pairs(record: dict[str, Any], name: str, second: str) -> list[list[Any]]:
    """`[title, value]` pairs, which Hugging Face's HotpotQA holds as columns."""
    if isinstance(columns := record.get(name), dict):
        return [list(p) for p in zip(columns["title"], columns[second], strict=True)]
    if not all(isinstance(pair, list) for pair in _list(record, name)):
        raise TypeError(f"an item of {name!r} is not a list")
    return _list(record, name)


def _musique(record: dict[str, Any]) -> tuple[list[Passage], list[Passage]]:
    paragraphs = _list(record, "paragraphs")
    ids = [int(p.get("idx", place)) for place, p in enumerate(paragraphs)]
    passages = [_passage(p["title"], p["paragraph_text"]) for p in paragraphs]
    hops = [
        hop.get("paragraph_support_idx")
        for hop in _list(record, "question_decomposition")
    ]
    chain = [passages[ids.index(int(hop))] for hop in hops if hop is not None]
    marked = [
        a for a, p in zip(passages, paragraphs, strict=True) if p.get("is_supporting")
    ]
    return passages, chain or marked


_FORMS = {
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
    return Passage(_text(title, "title"), _tidy(text))


def _text(value: Any, name: str) -> str:
    # Spreadsheets and pandas turn an answer such as "1987" into a number.
    if type(value) not in (str, int, float) or value != value or not str(value).strip():
        raise InputError(f"'{name}' must be text, got {value!r:.40}")
    return _tidy(
        str(int(value) if type(value) is float and value.is_integer() else value)
    )


def _list(record: dict[str, Any], name: str) -> list[Any]:
    value = record.get(name) or []
    if not isinstance(value, list):
        raise InputError(f"'{name}' must be a list, got {value!r:.40}")
    return value


def _tidy(text: str) -> str:
    # Scraped JSON can hold half an emoji, which no tokenizer accepts.
    text = text.encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", text).split())
