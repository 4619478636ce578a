import gzip
import json
import unicodedata

import jax
import pytest

from credax.tasks import (
    Passage,
    exact_match,
    f1_score,
    read_questions,
    synthesise_questions,
)
from credax.tasks._qa._answers import mentions
from credax.tasks._qa._retrieval import BM25
from tests.support import FIXTURES, data_folder, small_qa, write_lines

RECORDS = json.loads((FIXTURES / "train.json").read_text(encoding="utf-8"))
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


PARAGRAPHS = {
    "Tide (film)": "Tide is by Ada Voss.",
    "Ada Voss": "Ada Voss, child of Bo Voss, wed Cy Lund and Di Moor.",
    "Bo Voss": "Bo Voss was born in Eastmere.",
}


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


def record(question, *triples):
    titles = [title for title in PARAGRAPHS if any(t[0] in title for t in triples)]
    return {
        "question": question,
        "answer": "x",
        "context": [[title, [PARAGRAPHS[title]]] for title in titles],
        "supporting_facts": [[title, 0] for title in titles],
        "evidences": list(triples),
    }


@pytest.fixture
def file(tmp_path):
    first = record(
        "a?", ["Tide", "director", "Ada Voss"], ["Ada Voss", "spouse", "Cy Lund"]
    )
    second = record(
        "b?",
        ["Ada Voss", "father", "Bo Voss"],
        ["Ada Voss", "spouse", "Di Moor"],  # A second spouse makes the hop ambiguous.
        ["Bo Voss", "birthplace", "Eastmere"],
        ["Bo Voss", "employer", "not in his paragraph"],
        ["Bo Voss", 1],
    )
    return write_lines(tmp_path / "train.jsonl", [first, second])


def test_paths_join_the_facts_of_different_questions_and_the_deepest_come_first(file):
    made = synthesise_questions(read_questions(file))
    assert [
        (q.text, *q.answers, len(q.chain)) for q in made[:1] + sorted(made[1:], key=str)
    ] == [
        (
            "What is the birthplace of the father of the director of Tide (film)?",
            "Eastmere",
            3,
        ),
        ("What is the birthplace of the father of Ada Voss?", "Eastmere", 2),
        ("What is the father of the director of Tide (film)?", "Bo Voss", 2),
    ]


def test_qa_trains_on_them_but_never_on_a_held_out_questions_paragraphs(
    file, tokenizer, tmp_path
):
    assert small_qa(tokenizer, train_files=(file,), synthetic=2).spec.num_problems == 4
    same = record("c?", ["Ada Voss", "father", "Bo Voss"], ["Bo Voss", "x", "y"])
    held_out = (write_lines(tmp_path / "dev.jsonl", [same]),)
    task = small_qa(tokenizer, train_files=(file,), eval_files=held_out, synthetic=9)
    assert (task.spec.num_problems, task.held_out.spec.num_problems) == (4, 1)
    evidence = task.evidence(task.reset(jax.random.key(0), 2).state)
    assert "born in Eastmere" in task.decode(evidence.tolist())
    with pytest.raises(
        ValueError, match="synthetic needs train_files whose 'evidences'"
    ):
        small_qa(tokenizer, synthetic=1)


def test_real_triples_give_questions_that_their_paragraphs_answer():
    real = read_questions(data_folder() / "2wikimultihopqa/train.json.gz")
    made = synthesise_questions(real)
    assert len({question.text for question in made}) == len(made) > 100
    for question in made:
        assert (
            len(question.facts) >= 2
            and question.answers[0] in question.facts[-1].source.text
        )


@pytest.mark.parametrize(
    ("given", "gold", "right"),
    [
        ("", "A", False),
        ("the", "A", False),
        ("A", "A+", False),
        ("a.", "A", True),
        ("5", "-5", False),
        ("\u22125", "-5", True),
        ("15", "1.5", False),
        ("$5", "-$5", False),
        ("x", "-x", False),
        ("15", "1,5", False),
        ("23", "2^3", False),
        ("x>5", "x<5", False),
        ("5", ".5", False),
        ("12", "1/2", False),
        ("$1,000.", "1000", True),
        ("B52", "B-52", True),
        ("北京。", "北京", True),
        ("“Nile”", "Nile", True),
        ("कम", "काम", False),
    ],
)
def test_what_counts_as_the_same_answer(given, gold, right):
    assert exact_match(given, gold) == f1_score(given, gold) == right


def test_an_answer_is_mentioned_only_as_whole_words():
    assert not mentions("A novel, not known now.", ["no"])
    assert mentions("No, it is not.", ["no"]) and mentions("首都是北京。", ["北京"])


def test_a_chinese_query_finds_its_passage():
    texts = ["日本的首都是东京。", "今天下雨。", "中国的首都是北京。"]
    [found] = BM25(Passage("", text) for text in texts).search(["北京"], 1)
    assert found[0].text == texts[2]
