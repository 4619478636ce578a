import dataclasses
import inspect
import json
import os
import re
import runpy
import subprocess
import sys

import nbclient
import nbformat
import pytest
import torch

import credax
from credax.cli import main
from credax.judges import LocalJudge, OpenAIJudge, RewardModelJudge
from credax.methods._registry import METHODS
from credax.tasks import (
    QA,
    Chains,
    Crew,
    Hops,
    MathTeam,
    Memory,
    Skills,
    Solutions,
    Tools,
)
from credax.tasks._teams._shapes import TEAMS
from credax.training import Config, train
from tests.support import ROOT, SMOL, small_config, verl_module


def python_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_notebooks_run(path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=ROOT)
    assert notebook.cells[-1].outputs


def test_the_readme_example_gives_what_it_says(tmp_path):
    (tmp_path / "example.py").write_text(python_blocks("README.md")[0])
    names = runpy.run_path(str(tmp_path / "example.py"))
    assert names["alone"].values.tolist() == [0, 0, 0]
    assert names["shared"].values.tolist() == [0.5, 0.5, 0]
    assert names["advantages"].shape == (2, 3)


def test_the_examples_of_games_hold():
    exec("\n".join(python_blocks("docs/games.md")), names := {})
    assert names["one"].stderr.all()


@pytest.mark.slow
def test_the_audit_example_gives_exact_advantages():
    exec("\n".join(python_blocks("docs/audit.md")), names := {})
    assert names["advantages"].shape == (3, 4, 3) and names["advantages"].any()


@pytest.mark.slow
def test_the_documented_team_shares_out_its_reward():
    exec("\n".join(python_blocks("docs/teams.md")), names := {})
    assert names["shares"].shape == (32, 1, 3) and names["shares"].any()


@pytest.mark.slow
def test_verl_loads_and_calls_the_documented_estimator(tmp_path):
    verl_module("protocol")
    _, registration, call, *_ = python_blocks("docs/bridge.md")
    (tmp_path / "credax_estimators.py").write_text(registration)
    env = os.environ | {"VERL_USE_EXTERNAL_MODULES": "credax_estimators"}
    done = subprocess.run([sys.executable, "-c", call], cwd=tmp_path, env=env)
    assert done.returncode == 0


@pytest.mark.slow
@pytest.mark.usefixtures("smol")
def test_the_documented_lapo_step_favours_the_useful_search():
    layout, _, _, lapo, shapley = python_blocks("docs/bridge.md")
    exec("\n".join([layout, lapo, shapley]), names := {})
    assert names["shares"][0, 0].argmax() == 1
    after = [
        names["log_probs"](names["prompt"], row) for row in names["responses"].tolist()
    ]
    gained = (torch.stack(after) - names["taken"]) * names["advantages"]
    assert gained.sum() > 0


def test_the_config_page_names_the_methods_with_their_own_least_group():
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    [row] = re.findall(r"^\| `group_size` (.*)", page, re.MULTILINE)
    unusual = {name for name, cls in METHODS.items() if cls.min_group_size != 2}
    assert set(re.findall(r"`(\w+)`", row)) == unusual


def test_every_pure_function_has_a_doctest_and_a_place_in_the_manual():
    manual = "".join(
        (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
        for page in ("games", "estimators")
    )
    for name, function in inspect.getmembers(credax, inspect.isfunction):
        if name in credax.__all__:
            assert ">>>" in function.__doc__, name
            assert f"`{name.removesuffix('_plan')}`" in manual, name


@pytest.mark.slow
def test_the_documented_method_and_task_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text("\n".join(python_blocks("docs/extending.md")))
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    [command] = re.findall(r"```sh\ncredax (.*?)```", page, re.DOTALL)
    main([*command.replace("\\", "").split(), "--workdir=run"])
    rows = list(
        map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    )
    assert rows[0]["eval/success"] < 0.5 and rows[-1]["eval/success"] > 0.8


@pytest.mark.slow
def test_the_tools_page_leads_to_a_policy_that_transformers_runs(
    tiny_checkpoint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/tools.md").read_text(encoding="utf-8")
    [records], [commands] = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("json", "sh")
    )
    agent, use = python_blocks("docs/tools.md")
    (tmp_path / "orders.jsonl").write_text(records)
    (tmp_path / "agent.py").write_text(agent.replace(SMOL, tiny_checkpoint))
    for command in commands.splitlines():
        main(command.split()[1:])
    capsys.readouterr()
    exec(use, {})
    assert "The order's number." in capsys.readouterr().out


@pytest.mark.slow
def test_the_documented_judged_method_trains(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "judged.py").write_text(python_blocks("docs/judges.md")[0])
    changes = {"method": "judged:Praised", "steps": 1}
    run = train(small_config(**changes), tmp_path / "run", quiet=True)
    assert run.metrics[1]["tokens/judge"] == 0 and run.metrics[1]["train/grad_norm"] > 0


@pytest.mark.parametrize(
    ("cls", "page"),
    [(Config, "config"), (Hops, "tasks"), (QA, "tasks"), (Tools, "tools")]
    + [(LocalJudge, "judges"), (OpenAIJudge, "judges")]
    + [(cls, "teams") for cls in (Crew, MathTeam, *TEAMS.values())]
    + [(cls, "beyond_turns") for cls in (Memory, Skills, Chains, Solutions)]
    + [(RewardModelJudge, "beyond_turns")]
    + [
        (cls, "beyond_turns" if "beyond_turns" in cls.__module__ else "methods")
        for cls in METHODS.values()
    ],
)
def test_every_option_is_documented(cls, page):
    def names(cls):
        for field in dataclasses.fields(cls):
            yield from (
                names(field.type)
                if dataclasses.is_dataclass(field.type)
                else [field.name]
            )

    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in names(cls) if f"`{name}`" not in text] in (
        [],
        ["tokenizer"],
    )
