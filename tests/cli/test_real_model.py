import json
import runpy
import shutil

import pytest

from credax.cli import main
from tests.support import ROOT, data_folder

CONFIG = ROOT / "experiments/configs/calculator.py"


def test_the_config_is_short_and_its_tool_only_calculates():
    assert len(CONFIG.read_text().splitlines()) < 60
    names = runpy.run_path(str(CONFIG))
    assert names["calculate"]("(48 + 2) / 4") == 12.5
    for expression in ("9**9**9", "__import__('os')"):
        with pytest.raises(ValueError, match="use only numbers"):
            names["calculate"](expression)
    texts = ("The answer is 1,200.", "The answer is 12.", "1200")
    rewards = [names["reward"](text, {"answer": "1200"})["reward"] for text in texts]
    assert rewards == [1, 0.1, 0]


@pytest.mark.slow
@pytest.mark.usefixtures("smol")
def test_a_cut_down_copy_outside_the_clone_learns_to_call_its_tool(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CREDAX_DATA", str(data_folder()))
    monkeypatch.chdir(tmp_path)
    options = {
        "task_options.max_turns": 2,
        "warm_start.steps": 12,
        "warm_start.batch_size": 1,
        "steps": 1,
        "batch_size": 1,
        "eval.episodes": 4,
    }
    flags = [f"--config.{name}={value}" for name, value in options.items()]
    main(
        ["train", f"--config={shutil.copy(CONFIG, tmp_path)}", "--workdir=run", *flags]
    )

    warm, updated = map(
        json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    )
    working = warm["eval/calls"] - warm["eval/tool_errors"]
    assert working > 0.5 > warm["before_warm_start/calls"]
    assert updated["train/log_prob_gap"] < 1e-3 and updated["tokens/rescore"] > 0
    assert updated["train/grad_norm"] > 0 and not updated["train/skipped"]


@pytest.mark.slow
def test_a_cut_down_run_searches_real_questions_and_learns_from_them(
    smol, tmp_path, capsys
):
    data_folder()
    options = {
        "task_options.top_k": 1,
        "warm_start.steps": 6,
        "warm_start.batch_size": 1,
        "steps": 1,
        "batch_size": 1,
        "group_size": 4,
        "eval.episodes": 4,
    }
    flags = [f"--config.{name}={value}" for name, value in options.items()]
    config = ROOT / "experiments/configs/qa_lapo.py"
    main(["train", f"--config={config}", f"--workdir={tmp_path}", *flags])

    warm, updated = map(
        json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()
    )
    assert warm["eval/found_gold"] > warm["before_warm_start/found_gold"]
    assert warm["eval/answered"] > 0.5
    assert updated["train/eligible"] > 0 and updated["method/mean_gain"] != 0
    assert updated["train/log_prob_gap"] < 1e-3
    assert updated["train/grad_norm"] > 0 and not updated["train/skipped"]
    # Row by row, rescoring would read every episode twice over.
    assert 0 < updated["tokens/rescore"] < updated["tokens/play"]
    assert "Result:" in capsys.readouterr().out
