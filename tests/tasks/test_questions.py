import gzip
import json
import unicodedata

import pytest

from credax.tasks import Passage, exact_match, f1_score, read_questions
from tests.support import FIXTURES, data_folder

RECORDS = json.loads((FIXTURES / "train.json").read_text(encoding="utf-8"))
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


def as_columns(record):
    titles, sentences = zip(*record["context"], strict=True)
    facts, ids = zip(*record["supporting_facts"], strict=True)
    return record | {
        "context": {"title": titles, "sentences": sentences},
        "supporting_facts": {"title": facts, "sent_id": ids},
    }


def test_hotpot_form():
    first, second = read_questions(FIXTURES / "train.json")
    assert first.answers == ("Silver Wend",)
    assert len(first.passages) == 3
    assert first.chain[0] == Passage(
        "Harbour Lamp", "Harbour Lamp is a lighthouse. It was built in Kestrel Quay."
    )
    assert [passage.title for passage in second.chain] == ["Tern Bridge", "Copper Mill"]


def test_musique_form_follows_the_hops_despite_repeated_titles():
    question, _ = read_questions(FIXTURES / "dev.jsonl")
    assert question.answers == ("blue heather", "heather")
    assert [passage.text for passage in question.chain] == [
        "The Gull Ferry serves Fen Isle.",
        "Blue heather grows on Fen Isle.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n\r\n",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        f" [ {LINES[0]} ]\n[]\n[{LINES[1]}]",
        json.dumps([RECORDS[0] | {"level": None}, RECORDS[1] | {"answer": 1887.0}]),
        json.dumps([as_columns(record) for record in RECORDS]),
        "\n".join(LINES).replace("a lighthouse", "a\u2028lighthouse"),
        unicodedata.normalize("NFD", "\n".join(LINES)),
    ],
    ids=[
        "lines",
        "windows",
        "indented",
        "joined",
        "number",
        "columns",
        "separator",
        "nfd",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "q.json").write_bytes(text.encode())
    (tmp_path / "q.json.gz").write_bytes(gzip.compress(text.encode()))
    expected = read_questions(FIXTURES / "train.json")
    assert read_questions(tmp_path / "q.json") == expected
    assert read_questions(tmp_path / "q.json.gz") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{LINES[0]}\n\n{{oops}}", r"q.json, line 3: not valid JSON"),
        (f"{LINES[0]}\n{LINES[1][:-1]}\n{LINES[0]}", r"line 2: not valid JSON"),
        (
            f'{LINES[0]}\n{{"question": "Why?"}}',
            r"q.json, line 2: 'answer' must be text",
        ),
        (f"[\n{LINES[0]},\n\n7]", r"line 4, record 2: a record must be a JSON object"),
        ('{"question": "Why?", "answer": "So."}', "neither 'context' nor 'paragraphs'"),
        (
            json.dumps(RECORDS[0] | {"context": ["ab"]}),
            r"line 1: expected 'context' as",
        ),
        (json.dumps(RECORDS[0] | {"answer": float("nan")}), "'answer' must be text"),
        ("\n", "holds no questions"),
        ("[" * 100_000, "line 1: not readable"),
        (f"{LINES[1]}\n{LINES[0]}".encode("cp1252"), "line 2: not UTF-8"),
    ],
    ids=range(10),
)
def test_a_bad_record_is_named_by_file_and_line(tmp_path, content, message):
    (tmp_path / "q.json").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    with pytest.raises(ValueError, match=message):
        read_questions(tmp_path / "q.json")


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("hotpotqa/dev_a.json", 158),
        ("hotpotqa/dev_b.jsonl", 150),
        ("hotpotqa/train_a.json", 76),
        ("hotpotqa/train_b.jsonl", 153),
        ("2wikimultihopqa/dev.json", 132),
        ("2wikimultihopqa/train.json.gz", 413),
        ("musique/dev_a.json.gz", 156),
        ("musique/dev_b.json", 74),
        ("musique/train.json", 80),
    ],
)
def test_real_files_lose_no_question_and_no_chain(name, count):
    questions = read_questions(data_folder() / name)
    assert len(questions) == count
    assert all(2 <= len(question.chain) <= 4 for question in questions)


@pytest.mark.parametrize(
    ("prediction", "answers", "match", "f1"),
    [
        ("The  Silver-Wend!", ["silverwend"], 1, 1),
        ("theatre", ["atre"], 0, 0),
        ("wend wend river", ["wend river"], 0, 0.8),
        ("heather", ["blue heather", "Heather"], 1, 1),
        ("", ["heather"], 0, 0),
    ],
)
def test_answer_scores(prediction, answers, match, f1):
    assert exact_match(prediction, answers) == match
    assert f1_score(prediction, answers) == pytest.approx(f1)
