"""FlashRAG's and Search-R1's files, and Search-R1's retrieval server."""

import sys

import jax
import pyarrow
import pyarrow.parquet
import pytest

from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import Passage, read_questions, turn_text
from credax.tasks._qa import _retrieval
from tests.support import small_qa, stand_in, tiny_model, write_lines

OPEN = {
    "id": "a",
    "question": "who lit it",
    "golden_answers": ["Ada\xa0Fen", "", "Ada"],
}
CORPUS = [
    {"id": "0", "contents": '"Harbour Lamp"\nA lighthouse.\nIt is white.'},
    {"id": "1", "title": "Kestrel Quay", "text": "A town."},
    {"id": 2, "contents": "Owls have no title."},
]


def multi_hop(sentences):
    context = {"title": ["Lamp", "Quay"], sentences: [["A", "b."], ["C."]]}
    facts = {"title": ["Quay", "Lamp", "Quay"], "sent_id": [0, 1, 0]}
    return OPEN | {"metadata": {"context": context, "supporting_facts": facts}}


def test_flashrag_questions(tmp_path):
    hops = [
        {"support_paragraph": {"title": title, "paragraph_text": text}}
        for title, text in [("Quay", "C."), ("Lamp", "A b.")]
    ]
    records = [OPEN | {"metadata": {"context": "other"}}, multi_hop("sentences")]
    records += [
        multi_hop("content"),
        OPEN | {"metadata": {"question_decomposition": hops}},
    ]
    plain, *others = read_questions(write_lines(tmp_path / "q.jsonl", records))
    assert plain.answers == ("Ada Fen", "Ada") and not plain.passages
    for question in others:
        assert question.chain == (Passage("Quay", "C."), Passage("Lamp", "A b."))


def test_search_r1_parquet_with_and_without_flashrags_columns(tmp_path, monkeypatch):
    added = {
        "data_source": "nq",
        "prompt": [{"role": "user", "content": "Search first. Question: who lit it\n"}],
        "reward_model": {
            "style": "rule",
            "ground_truth": {"target": ["Ada Fen", "Ada"]},
        },
    }
    # Joining data sets leaves a null wherever a row lacks a field.
    rows = [multi_hop("content") | added, multi_hop("sentences") | added, OPEN | added]
    path = tmp_path / "train.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([*rows, added]), path)
    questions = read_questions(path)
    assert {(q.text, q.answers) for q in questions} == {
        ("who lit it", ("Ada Fen", "Ada"))
    }
    assert [len(question.chain) for question in questions] == [2, 2, 0, 0]

    rows = [OPEN, OPEN | {"golden_answers": []}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    with pytest.raises(
        ValueError, match=r"train.parquet, row 2: 'golden_answers' must"
    ):
        read_questions(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"cannot read .*train.parquet"):
        read_questions(path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ValueError, match=r"credax\[parquet\]"):
        read_questions(path)


def test_a_corpus_is_searched_in_place_of_the_paragraphs(
    tokenizer, tmp_path, monkeypatch
):
    file = write_lines(tmp_path / "corpus.jsonl", CORPUS)
    assert _retrieval.read_corpus(file) == [
        Passage("Harbour Lamp", "A lighthouse. It is white."),
        Passage("Kestrel Quay", "A town."),
        Passage("", "Owls have no title."),
    ]
    task = small_qa(tokenizer, corpus_files=(file,))
    episode = demonstrate(jax.random.key(0), task, [0])[0, 0]
    assert "It is white" in turn_text(task, episode, 0, action=False)
    assert episode.info["found_gold"].tolist() == [True, True, False]
    assert task.fingerprint != small_qa(tokenizer).fingerprint

    monkeypatch.setattr(_retrieval, "_MAX_BYTES", 10)
    with pytest.raises(ValueError, match="serve it, and set retriever_url"):
        small_qa(tokenizer, corpus_files=(file,))


def test_questions_need_something_to_search_and_may_shed_leaks(tokenizer, tmp_path):
    train = write_lines(tmp_path / "train.jsonl", [OPEN, OPEN | {"question": "why"}])
    files = {
        "train_files": (train,),
        "eval_files": (write_lines(tmp_path / "e", [OPEN]),),
    }
    with pytest.raises(ValueError, match="also ask 'who lit it'; set drop_leaked"):
        small_qa(tokenizer, **files)
    with pytest.raises(ValueError, match="set corpus_files or retriever_url"):
        small_qa(tokenizer, **files, drop_leaked=True)
    corpus = (write_lines(tmp_path / "corpus.jsonl", CORPUS),)
    task = small_qa(tokenizer, **files, drop_leaked=True, corpus_files=corpus)
    assert task.spec.num_problems == 1 and "demonstrate" not in task.provides


def retrieve(body):
    hits = [{"document": document, "score": 0.5} for document in CORPUS[: body["topk"]]]
    return 200, {"result": [hits for _ in body["queries"]]}


@pytest.mark.slow
def test_a_batchs_queries_go_in_one_request_and_a_replay_sends_none(tokenizer):
    with stand_in(retrieve) as server:
        task = small_qa(tokenizer, retriever_url=f"{server.url}/retrieve")
        played = demonstrate(jax.random.key(0), task, [0, 1, 0])
        probes = Probes(Policy(tiny_model(len(tokenizer))), task, [0], group_size=1)
        probes.replay(jax.random.key(0), played, silenced=[[False, False, True]])
    queries = [["Harbour Lamp", "Tern Bridge"], ["Kestrel Quay", "Copper Mill"]]
    assert server.last.path == "/retrieve" and server.requests == [
        {"queries": batch, "topk": 2, "return_scores": True} for batch in queries
    ]
    observed = turn_text(task, played[0, 0], 0, action=False)
    assert "Doc 2(Title: Kestrel Quay) A town.</information>" in observed


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(503, {}), (503, {}), None], None),
        ([(503, {})] * 3, "failed 3 times: HTTP Error 503"),
        ([(200, b"<html>")], "did not answer with a 'result'.*<html>"),
        ([(200, {"result": []})], "for each query"),
        ([(200, {"result": [[{"document": {"id": 1}}]]})], "for each query"),
    ],
)
def test_a_failing_server_is_tried_again_and_then_named(replies, message, monkeypatch):
    monkeypatch.setattr(_retrieval, "_PAUSES", (0, 0, 0))
    queue = iter(replies)
    with stand_in(lambda body: next(queue) or retrieve(body)) as server:
        client = _retrieval.RetrievalServer(server.url, 10)
        if message is None:
            assert client.search(["lamp"], 1)[0][0].title == "Harbour Lamp"
            return
        with pytest.raises(ValueError, match=message):
            client.search(["lamp"], 1)
