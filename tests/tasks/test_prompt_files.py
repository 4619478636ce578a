"""Files of prompts: what is held out, and sheets as people save them."""

import json

import numpy as np
import pandas as pd
import pytest

from credax.data._records import read_each
from credax.tasks import QA, MathTeam, read_questions
from credax.tasks._tools._examples import read_pools
from tests.support import write_lines

TEXTS = [f"Where is order {n}?" for n in range(40)]
COPIES = ["Where is order 3?\n", "where is  ORDER 3?", "Where is order 3"]


def chat(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


@pytest.fixture
def files(tmp_path):
    def write(name, texts, **more):
        fields = {"answer": "7", "golden_answers": ["7"]} | more
        records = [{"prompt": x, "question": x} | fields for x in texts]
        return (str(write_lines(tmp_path / f"{name}.jsonl", records)),)

    return write


def make_qa(tokenizer, **options):
    return QA(
        tokenizer=tokenizer, retriever_url="http://127.0.0.1:1/retrieve", **options
    )


@pytest.mark.parametrize("copy", [*COPIES, chat("Be brief.", TEXTS[3])])
def test_tools_refuses_a_copy(copy, files):
    for train, held_out in ((TEXTS, [copy]), ([copy], TEXTS)):
        with pytest.raises(ValueError, match="must be held out"):
            read_pools(files("train", train), files("dev", held_out), None, 0.1)


def test_a_system_prompt_that_is_pasted_into_the_text_hides_no_copy(files):
    pasted = [f"Be brief.\n\n{text}" for text in TEXTS]
    with_message = [chat("Be brief.", "Hello."), chat("Be brief.", "Hi."), TEXTS[3]]
    for held_out, option in ((TEXTS[3:4], "Be brief."), (with_message, "")):
        given = files("train", pasted), files("dev", held_out), None, 0.1
        with pytest.raises(ValueError, match="must be held out"):
            read_pools(*given, option)
    given = files("train", pasted[1:]), files("dev", pasted[:1]), None, 0.1
    assert len(read_pools(*given, "Be brief.").train) == 39


def test_prompts_that_differ_in_their_system_prompts_alone_are_no_copies(files):
    chats = [chat(text, "Go on.") for text in TEXTS]
    pools = read_pools(files("train", chats[1:]), files("dev", chats[:1]), None, 0.1)
    assert (len(pools.train), len(pools.held_out)) == (39, 1)


@pytest.mark.parametrize("make", [make_qa, MathTeam])
@pytest.mark.parametrize("copy", COPIES)
def test_questions_refuse_a_copy(make, copy, files, tokenizer):
    given = {"train_files": files("train", TEXTS), "eval_files": files("dev", [copy])}
    with pytest.raises(ValueError, match="must be held out"):
        make(tokenizer=tokenizer, **given)


def test_a_share_that_is_held_out_has_no_copies_in_training(files, tokenizer):
    given = files("train", TEXTS + [x.upper() for x in TEXTS])
    task = make_qa(tokenizer, train_files=given, eval_share=0.2)
    pools = read_pools(given, (), None, 0.2)
    for sides in (
        [[q.text for q in x._questions] for x in (task, task.held_out)],
        [[x.record["prompt"] for x in pool] for pool in pools[:2]],
    ):
        train, held_out = ({text.lower() for text in side} for side in sides)
        assert held_out and train == {x.lower() for x in TEXTS} - held_out


def test_sets_are_named_by_their_source_where_a_file_has_several(files, tmp_path):
    rows = [{"prompt": x, "data_source": x} for x in ("nq", "lab/sums")]
    mixed = (str(write_lines(tmp_path / "test.jsonl", rows)),)
    single = files("dev", ["Why?"], data_source="nq")
    for given, names in [
        (mixed, ["nq", "lab_sums"]),
        (single, [""]),
        (mixed + single, ["test_nq", "test_lab_sums", "dev"]),
    ]:
        pools = read_pools(files("train", TEXTS), given, None, 0.1)
        assert [x.kind for x in pools.held_out] == names


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nprompt;answer\nHalf?;0,5\n",
        'Prompt,Answer\nHalf?,"0,5"\n',
        "Sums, week 1;\n\nprompt;answer\nHalf?;0,5\n",
        'Sums\nprompt,answer\nHalf?,"0,5"\n',
    ],
)
def test_a_sheet_as_excel_or_a_person_heads_it(text, tmp_path):
    (file := tmp_path / "prompts.csv").write_text(text)
    read = read_each(file, lambda row: (row["prompt"], row["answer"]), "prompts")
    assert read == [("Half?", "0,5")]


ANSWERS = [
    ["Paris", "City of Paris"],
    ["O'Neil"],
    ['"A", b', "c\\d", "1 2"],
    ["x" * 70] * 3,
]


@pytest.mark.parametrize(
    "cell",
    [
        json.dumps,
        list,
        np.array,
        lambda x: list(np.array(x)),
        lambda x: np.array(x, object),
    ],
)
def test_lists_come_back_as_pandas_saved_them(cell, tmp_path):
    texts = [f"[{n}, 1]" for n in range(len(ANSWERS))]
    cells = list(map(cell, ANSWERS))
    table = {
        "question": texts,
        "golden_answers": cells,
        "prompt": texts,
        "answer": cells,
    }
    pd.DataFrame(table).to_csv(file := tmp_path / "saved.csv")
    questions = read_questions(file)
    assert [(q.text, list(q.answers)) for q in questions] == list(
        zip(texts, ANSWERS, strict=True)
    )
    pools = read_pools((str(file),), (), None, 0.1)
    assert {x.record["prompt"]: x.record["answer"] for x in pools.both} == dict(
        zip(texts, ANSWERS, strict=True)
    )


def test_a_parquet_file_that_pandas_saved_as_csv_reads_alike(tmp_path):
    records = [
        {
            "prompt": [{"role": "user", "content": "Search. Question: Who's there?"}],
            "reward_model": {"ground_truth": {"target": ["Ada", "Ada Wren"]}},
        }
    ]
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv", index=False)
    [question] = read_questions(tmp_path / "a.csv")
    assert (question.text, question.answers) == ("Who's there?", ("Ada", "Ada Wren"))


def test_brackets_among_other_texts_stay_text(tmp_path):
    rows = 'answer,tests\n"[0, 1]","[1, -2.5e-3]"\n[sic],[3 -4]\n7,[]\n'
    (file := tmp_path / "a.csv").write_text(rows)
    read = read_each(file, lambda x: (x["answer"], x["tests"]), "rows")
    assert read == [("[0, 1]", [1, -0.0025]), ("[sic]", [3, -4]), ("7", [])]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("", "line 2: 'answer' is empty"),
        ("['']", "'answer' is empty"),
        ("['Oslo' 'Li", "looks like a list"),
        ("['a' ... 'z']", "NumPy left out part"),
    ],
)
def test_an_answer_that_is_not_all_there_is_refused(answer, message, tmp_path):
    (file := tmp_path / "a.csv").write_text(f"prompt,answer\nWhere?,{answer}\n")
    with pytest.raises(ValueError, match=message):
        read_pools((str(file),), (), None, 0.1)
