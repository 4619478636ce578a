import gzip
import importlib
import json
from pathlib import Path

import pytest

from credax.tasks._qa._questions import read_questions
from credax.tasks._qa._retrieval import read_corpus
from tests.support import ROOT, data_folder


@pytest.fixture
def two_hops(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/configs")
    return importlib.import_module("two_hops")


@pytest.fixture
def derive(two_hops, monkeypatch, tmp_path):
    def derive(records):
        folder = tmp_path / "2wikimultihopqa"
        folder.mkdir(exist_ok=True)
        train = gzip.compress(json.dumps(records[1:]).encode())
        (folder / "train.json.gz").write_bytes(train)
        (folder / "dev.json").write_text(json.dumps(records[:1]))
        monkeypatch.setenv("CREDAX_DATA", str(tmp_path))
        return two_hops.two_hop_files()

    return derive


def record(film, director, **changes):
    page = f"{film} (film)"
    return {
        "type": "compositional",
        "question": f"Where was the director of {film} born?",
        "answer": "Tern",
        "context": [
            [director, [f"{director} was born in Tern.", " She made films."]],
            ["Moss", ["A plant."]],
            [page, [f"{film} is by {director}."]],
        ],
        "supporting_facts": [[director, 0], [page, 0]],
        "evidences": [
            [film, "director", director],
            [director, "country of citizenship", "Tern"],
        ],
    } | changes


def sides(files):
    return [read_questions(files[name][0]) for name in ("train_files", "eval_files")]


def test_real_questions_that_two_searches_answer_are_held_out_in_hop_order(derive):
    buried = record("Snow", "Flo")
    buried["context"][0][1] = ["Flo is Flo.", " Flo and Flo.", " She was born in Tern."]
    records = [
        record("Dusk", "Ada"),
        record("Dawn", "Bea"),
        record("Noon", "Cy", type="bridge_comparison"),
        record("Tern Song", "Di"),
        record("Rain", "Eve", answer="Wend"),
        buried,
        record("Hail", "Gus", evidences=[["Hail", "by", "Hal"], ["Hal", "in", "Tern"]]),
    ]
    train, held_out = sides(derive(records))
    assert {q.chain for q in held_out} == {
        (("Dusk", "Dusk: Dusk is by Ada."), ("Ada", "Ada: Ada was born in Tern.")),
        (("Dawn", "Dawn: Dawn is by Bea."), ("Bea", "Bea: Bea was born in Tern.")),
    }
    assert [(q.text, q.answers) for q in train] == [
        ("What nationality is the director of film Noon?", ("Tern",)),
        ("Where was the director of film Noon born?", ("Tern",)),
    ]


def test_no_training_question_shares_a_page_with_a_held_out_one(derive):
    made = [
        record(*x, type="bridge_comparison") for x in (("Fog", "Ada"), ("Ice", "Bea"))
    ]
    train, _ = sides(derive([record("Dusk", "Ada"), *made]))
    assert {q.chain[0].title for q in train} == {"Ice"}


def test_the_corpus_knows_nothing_of_what_is_gold(derive):
    records = [record("Dusk", "Ada"), record("Dawn", "Bea")]
    files = derive(records)
    corpus = read_corpus(files["corpus_files"][0])
    assert len(corpus) == 7 and ("Moss", "Moss: A plant.") in corpus
    assert corpus[-1] == ("Bea", "She made films.")
    assert derive(records[::-1]) == files
    assert len(list(Path(files["corpus_files"][0]).parent.iterdir())) == 3

    other = derive([r | {"evidences": []} for r in records])
    assert other != files and read_corpus(other["corpus_files"][0]) == corpus


def test_the_real_questions_share_no_gold_page_with_the_held_out(two_hops, monkeypatch):
    monkeypatch.setenv("CREDAX_DATA", str(data_folder()))
    train, held_out = sides(two_hops.two_hop_files())
    assert len(train) >= 100 and len(held_out) >= 100
    pages = [{p.title for q in side for p in q.chain} for side in (train, held_out)]
    assert not pages[0] & pages[1]
