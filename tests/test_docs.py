import dataclasses
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys

import nbclient
import nbformat
import pytest
import torch
from absl import flags

import credax
from credax.cli import main
from credax.cli._config import resolve, split_overrides
from credax.cli._main import COMMANDS
from credax.methods._registry import METHODS
from credax.training import train
from experiments import reference
from tests.support import ROOT, SMALL_RUN, SMOL, small_config, verl_module


def python_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_notebooks_run(path, monkeypatch):
    if path.stem == "teams":  # It trains for longer than it compiles.
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=ROOT)
    assert notebook.cells[-1].outputs


def test_the_readme_example_gives_what_it_says(tmp_path):
    (tmp_path / "example.py").write_text(python_blocks("README.md")[0])
    names = runpy.run_path(str(tmp_path / "example.py"))
    assert names["alone"].values.tolist() == [0, 0, 0]
    assert names["shared"].values.tolist() == [0.5, 0.5, 0]
    assert names["advantages"].shape == (2, 3)


def test_the_estimators_example_credits_the_key_in_the_episode_that_failed():
    exec("\n".join(python_blocks("docs/estimators.md")), names := {})
    assert names["by_graph"][1, 0] > 0 > names["by_gigpo"][1, 0]
    assert names["by_turn"][1, 0] > names["by_turn"][1, 2] < 0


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
    _, _, registration, call, *_ = python_blocks("docs/bridge.md")
    (tmp_path / "credax_estimators.py").write_text(registration)
    env = os.environ | {"VERL_USE_EXTERNAL_MODULES": "credax_estimators"}
    done = subprocess.run([sys.executable, "-c", call], cwd=tmp_path, env=env)
    assert done.returncode == 0


@pytest.mark.slow
@pytest.mark.usefixtures("smol")
def test_the_documented_lapo_step_favours_the_useful_search():
    *_, layout, _, lapo, shapley = python_blocks("docs/bridge.md")
    exec("\n".join([layout, lapo, shapley]), names := {})
    assert names["shares"][0, 0].argmax() == 1
    after = [
        names["log_probs"](names["prompt"], row) for row in names["responses"].tolist()
    ]
    gained = (torch.stack(after) - names["taken"]) * names["advantages"]
    assert gained.sum() > 0


def test_the_documented_compiled_step_gives_what_it_says():
    exec(python_blocks("docs/bridge.md")[-3], names := {})
    assert names["advantages"].shape == (1, 2, 4)


def test_every_pure_function_has_a_doctest():
    for name, function in inspect.getmembers(credax, inspect.isfunction):
        assert name not in credax.__all__ or ">>>" in function.__doc__, name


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


@pytest.mark.slow
def test_the_documented_comparison_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [program] = python_blocks("docs/compare.md")
    program = program.replace("Config(steps=100)", "small").replace(
        "seeds=3", "seeds=1"
    )
    exec(program, names := {"small": small_config(steps=2)})
    assert "| LAPO, no gate |" in str(names["found"])


def test_every_documented_command_has_the_flags_that_it_is_given():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages).replace(
        "\\\n", ""
    )
    lines = re.findall(r"^(?:\$ |\.venv/bin/)?credax (\w+ .*)", text, re.MULTILINE)
    commands = [shlex.split(x, comments=True) for x in lines if " --" in x]
    assert len(commands) > 25
    for name, *arguments in commands:
        COMMANDS[name].define_flags(values := flags.FlagValues())
        overrides, rest = split_overrides(arguments, COMMANDS[name].section)
        values([name, *rest])
        if COMMANDS[name].section == "config":
            resolve({}, overrides)
        file = values["config"].value if "config" in values else None
        assert not (file or "").startswith("experiments/") or (ROOT / file).is_file()


def test_the_reference_is_current_and_has_every_option():
    pages = reference.pages()  # It fails on an option that no docstring explains.
    for name, page in pages.items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == page, "make docs"
    assert "| `kl_weight` | `0.05` | Of the KL term" in pages["config.md"]
    assert "| `train_files` | required |" in pages["options.md"]
    listed = set(re.findall(r"^\| `(\w+)` \|", pages["functions.md"], re.MULTILINE))
    assert set(credax.__all__) - listed == {"Tokens", "Trajectory", "bridge"}
    assert "#lookahead) |  |  | yes |  |  |  |  |" in pages["fits.md"]
    for name, cls in METHODS.items():
        entry = pages["methods.md"].split(f"### `{name}`")[1].split("\n#")[0]
        assert f"Smallest group: {cls().min_group_size}." in entry
        assert all(f"| `{x.name}` |" in entry for x in dataclasses.fields(cls))


@pytest.mark.slow
def test_the_documented_commands_run_on_a_small_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "FILE.py").write_text(f"def get_config():\n    return {SMALL_RUN!r}\n")
    (tmp_path / "mine.py").write_text("\n".join(python_blocks("docs/extending.md")))
    smaller = {"FILE": "FILE.py", "steps=100": "steps=2", "seeds=5": "seeds=1"}
    smaller["experiments/configs/corridor_tally.py"] = "FILE.py"
    for page in ("training", "watching", "compare"):
        text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
        block = re.findall(r"```(?:console|sh)\n(.*?)```", text, re.DOTALL)[0]
        for given, small in smaller.items():
            block = block.replace(given, small)
        for line in block.splitlines():
            main(shlex.split(line.removeprefix("$ "), comments=True)[1:])
    made = "model/config.json", "runs/first/report.html", "runs/compared/table.md"
    assert all((tmp_path / name).is_file() for name in made)


@pytest.mark.slow
def test_the_first_page_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("docs/index.md")[0], names := {})
    assert names["by_turn"].argmax() == 0 and names["by_episode"][0].round(2) == 0.71
    page = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    (tmp_path / "small.py").write_text(f"def get_config():\n    return {SMALL_RUN!r}\n")
    smaller = {
        "train": "--config=small.py",
        "audit": "--batches=48 --prompts=2 --config.warm_start.steps=0",
    }
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        for _, command, *rest in map(str.split, block.splitlines()):
            main([command, *rest, *smaller.get(command, "").split()])
    assert {path.parent.name for path in tmp_path.glob("runs/*/summary.png")} == {
        "lapo",
        "grpo",
    }
    assert "gain" in capsys.readouterr().out
