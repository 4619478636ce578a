import re

import pytest

from credax._core.checks import InputError
from credax.data import DATA_SETS, fetch
from credax.tasks import QA, MathTeam, Solutions, read_questions
from credax.tasks._qa import _retrieval
from credax.tasks._teams import _math
from tests.papers.support import SEVEN
from tests.support import write_lines


def kinds(task):
    return {task.kind(x) for x in range(task.spec.num_problems)}


@pytest.mark.parametrize(
    "name", [x for x in DATA_SETS if not x.startswith(("gsm8k", "math", "process"))]
)
def test_questions_are_read_in_their_sources_layout(name, sources):
    questions = read_questions(f"data:{name}")
    assert len(questions) >= 10 and questions[0].place.startswith(f"data:{name}, ")
    assert name == "search_r1_train" or any(x.passages for x in questions)


def test_held_out_sets_are_named_by_their_source_or_data_set(sources, tokenizer):
    def search(*held_out):
        files = {"train_files": ("data:search_r1_train",), "eval_files": held_out}
        return QA(tokenizer=tokenizer, retriever_url="http://127.0.0.1:1", **files)

    assert kinds(search("data:search_r1_test").held_out) == set(SEVEN)
    two = search("data:musique_dev", "data:hotpotqa_dev").held_out
    assert kinds(two) == {"musique_dev", "hotpotqa_dev"}
    sums = MathTeam(
        tokenizer=tokenizer,
        train_files=("data:math_train", "data:gsm8k_train"),
        eval_files=("data:math500", "data:gsm8k_test"),
    )
    assert kinds(sums.held_out) == {"math500", "gsm8k_test"}


def test_solutions_are_read_in_their_sources_layout(sources, tokenizer):
    task = Solutions(
        tokenizer=tokenizer,
        train_files=("data:gsm8k_solutions",),
        eval_files=("data:processbench_gsm8k", "data:processbench_math"),
    )
    assert task.held_out.spec.num_problems == 42


def test_a_named_corpus_has_its_size_checked(sources, monkeypatch):
    monkeypatch.setattr(_retrieval, "_MAX_BYTES", 1)
    with pytest.raises(InputError, match="indexed in memory"):
        _retrieval.read_corpus("data:2wiki_dev")


@pytest.mark.parametrize("name", ["qampari_dev", "fanoutqa_dev"])
def test_a_file_from_the_web_is_fetched_once(name, sources):
    assert fetch(name) == fetch(name) and sources == [DATA_SETS[name].address]


@pytest.mark.parametrize("name", DATA_SETS)
def test_offline_the_error_says_where_to_save_the_file(
    name, offline, tmp_path, monkeypatch
):
    monkeypatch.setenv("CREDAX_DATA", str(tmp_path))
    with pytest.raises(InputError, match=re.escape(DATA_SETS[name].address)) as caught:
        fetch(name)
    saved = tmp_path / re.search(r" as (\S+) in the folder", str(caught.value))[1]
    assert DATA_SETS[name].file.endswith(saved.name)
    saved.parent.mkdir()
    saved.touch()
    assert fetch(name) == saved.resolve()


def test_an_unknown_name_gets_the_nearest(offline):
    with pytest.raises(InputError, match="did you mean 'musique_dev'"):
        read_questions("data:musique_devv")


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        (r"\boxed{\frac{1}{2}}", r"$\dfrac12$", True),
        (r"\boxed{\left( 3, \frac{\pi}{2} \right)}", r"\boxed{(3,\frac{\pi}2)}", True),
        (r"\boxed{1} or \boxed{\text{Evelyn}}", "Evelyn", True),
        (r"\boxed{90^\circ}", "90", True),
        (r"\boxed{10,\!000}", "10000", True),
        (r"\boxed 2", "2.0", True),
        (r"\boxed{5}", r"\sqrt{5}", False),
        (r"\boxed{\frac{1}{23}}", r"\frac{12}{3}", False),
        (r"\boxed{}", "$", False),
    ],
)
def test_a_boxed_answer_is_compared_without_its_markup(
    gold, answer, right, tokenizer, tmp_path
):
    records = [{"problem": x, "solution": f"It is ${gold}$."} for x in "ab"]
    task = MathTeam(
        tokenizer=tokenizer,
        train_files=(write_lines(tmp_path / "train.jsonl", records),),
        eval_files=(write_lines(tmp_path / "test.jsonl", records[1:]),),
        drop_leaked=True,
    )
    assert task.spec.num_problems == 1 and task._grade(0, answer).right == right


def test_a_solution_without_a_box_is_refused():
    with pytest.raises(InputError, match="boxed"):
        _math._problem({"problem": "a", "solution": "It is 2."})
