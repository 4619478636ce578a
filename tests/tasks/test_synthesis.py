import jax
import pytest

from credax.tasks import read_questions, synthesise_questions
from tests.support import data_folder, small_qa, write_lines

PARAGRAPHS = {
    "Tide (film)": "Tide is by Ada Voss.",
    "Ada Voss": "Ada Voss, child of Bo Voss, wed Cy Lund and Di Moor.",
    "Bo Voss": "Bo Voss was born in Eastmere.",
}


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
