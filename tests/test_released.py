"""What credax 0.1.0 stored opens, and carries on.

The archive has a tiny model, its LoRA run on text, a comparison, and an output of
`attribute`. Their paths are relative. `tests/stored/` also has the formats before
those.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from credax.cli import main
from credax.compare._runner import Runner
from credax.models import load_pretrained
from credax.training import load_run
from tests.support import unpacked


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    # The config names the reward's file by its whole path.
    config = unpacked("0.1.0", tmp_path) / "run/config.json"
    config.write_text(config.read_text().replace('"text.py:', f'"{tmp_path}/text.py:'))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_a_run_on_text_with_lora_loads_exports_and_carries_on():
    run, expected = load_run("run"), json.loads(Path("logits.json").read_text())
    run.export("exported")
    for model in (run.policy.model, load_pretrained("exported")[0]):
        np.testing.assert_allclose(model([[5, 6, 7]])[0, -1], expected, atol=1e-4)
    main(["train", "--config=text.py", "--workdir=run", "--config.steps=2"])
    assert load_run("run").metrics[:2] == run.metrics and load_run("run").step == 2


def test_a_comparison_gives_its_table_again_without_training(monkeypatch, capsys):
    monkeypatch.setattr(Runner, "run", None)
    before = Path("compared/table.md").read_text().partition("## At equal time")[0]
    flags = "--config=toy.py --methods=grpo,rloo --seeds=2 --output=compared"
    for is_unchecked in (True, False):
        main(["compare", *flags.split()])
        assert ("cannot be checked" in capsys.readouterr().err) == is_unchecked
        assert Path("compared/table.md").read_text().startswith(before)


def test_an_output_of_attribute_carries_on():
    def credit():
        return [
            json.loads(x)["turns"] for x in Path("loo.jsonl").read_text().splitlines()
        ]

    before = credit()
    main(["attribute", "logs.jsonl", "--model=model", "--output=loo.jsonl"])
    assert len(before) == 3 and credit()[:3] == before and len(credit()) == 5
