"""Which held-out problems are played, and how they are reported."""

import collections

import numpy as np
import pandas as pd
import pytest

from credax.cli import main
from credax.training import _evaluation, load_run, means, train, untrained_run
from credax.training._update._backend import Backend
from tests.support import QA_OPTIONS, small_config, write_lines

HOPS = {"max_hops": 1, "min_hops": 1, "max_searches": 1, "num_entities": 3}
SIZES = {"nq": 36, "triviaqa": 113, "popqa": 142, "hotpotqa": 74}
SIZES |= {"2wikimultihopqa": 125, "musique": 24, "bamboogle": 2}


@pytest.fixture
def played(monkeypatch):
    """Stands in for the episodes, of which those on an odd problem succeed."""
    problems = []

    def metrics(batch):
        problems.extend(batch.tolist())
        return {"success": batch % 2}

    monkeypatch.setattr(_evaluation.Probes, "play", lambda x, key: x.problems)
    monkeypatch.setattr(_evaluation, "episode_metrics", metrics)
    monkeypatch.setattr(_evaluation, "starts_of", lambda *_: [])
    monkeypatch.setattr(Backend, "shared_jit", lambda _, function, *__: function)
    return problems


def test_search_r1s_sets_are_reported_apart(tiny_checkpoint, tmp_path, played):
    sources = [name for name, size in SIZES.items() for _ in range(size)]
    rows = [
        {"question": f"Who is {n}?", "golden_answers": ["Ada"], "data_source": name}
        for n, name in enumerate(sources)
    ]
    pd.DataFrame(rows).to_parquet(file := tmp_path / "test.parquet")
    corpus = write_lines(tmp_path / "corpus.jsonl", [{"contents": "Ada\nShe is."}])
    config = small_config(
        task="qa",
        task_options=QA_OPTIONS | {"eval_files": [file], "corpus_files": [corpus]},
        model={"pretrained": tiny_checkpoint},
        eval={"episodes": 70},
    )
    results = untrained_run(config).evaluate()
    by_set = collections.defaultdict(list)
    for problem in set(played):
        by_set[sources[problem]].append(problem % 2)
    for name, size in SIZES.items():
        assert len(results[f"success/{name}"]) == len(by_set[name]) >= min(size, 10)
        assert results[f"success/{name}"].sum() == sum(by_set[name])
    expected = np.mean([np.mean(x) for x in by_set.values()])
    assert means(results)["mean_success"] == pytest.approx(expected)


@pytest.mark.parametrize(("questions", "others"), [(20, 8), (13, 5), (9, 0)])
def test_the_best_checkpoint_is_not_judged_by_what_chose_it(
    tiny_checkpoint, tmp_path, played, capsys, questions, others
):
    record = {"answer": "Ada", "context": [["Ada", ["She is."]]]}
    rows = [record | {"question": f"Who is {n}?"} for n in range(questions)]
    config = small_config(
        task="qa",
        task_options=QA_OPTIONS | {"eval_files": [write_lines(tmp_path / "dev", rows)]},
        model={"pretrained": tiny_checkpoint},
        warm_start={"steps": 0},
        eval={"episodes": 8},
        steps=0,
    )
    train(config, tmp_path / "run", quiet=True)
    chose = set(played)
    played.clear()
    main(["eval", f"--workdir={tmp_path}/run", "--checkpoint=best", "--show=0"])
    said = capsys.readouterr().out
    assert len(chose) == 8 and len(set(played) - chose) == others
    assert len(played) == (others or 8)
    assert ("biased upward" in said, "95% interval" in said) == (
        not others,
        bool(others),
    )

    other = write_lines(tmp_path / "test", [record | {"question": "Who else?"}])
    flags = ["--checkpoint=best", f"--config.task_options.eval_files={other}"]
    main(["eval", f"--workdir={tmp_path}/run", "--show=0", *flags])
    assert "95% interval" in capsys.readouterr().out


def test_an_endless_task_always_has_other_problems(tmp_path, played):
    config = small_config(task_options=HOPS, warm_start={"steps": 0}, steps=0)
    train(config, tmp_path, quiet=True)
    chose = list(played)
    played.clear()
    load_run(tmp_path, checkpoint="best").evaluate()
    assert len(played) == len(chose) and not set(played) & set(chose)
    played.clear()
    load_run(tmp_path).evaluate()
    assert played == chose
