import json

import pytest

from credax.cli import main
from tests.support import ROOT, data_folder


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
