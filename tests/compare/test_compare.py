import csv
import dataclasses
import importlib
import inspect
import math
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import credax
from credax._core import code
from credax.compare import Arm, _runner, compare
from credax.compare._store import Record, mark
from credax.models import save_pretrained
from credax.training import Trainer, train, untrained_run
from tests.support import small_config

RATE = "optimizer.learning_rate"
EASY = {"max_hops": 1, "min_hops": 1, "max_searches": 1, "num_entities": 3}
COLD = {"task_options": EASY | {"legal_only": True}, "warm_start": {"steps": 0}}
MINE = """
import dataclasses
from credax.methods import Credit, Method

@dataclasses.dataclass(frozen=True)
class Raw(Method):
    def credit(self, key, state, probes, trajectory):
        return Credit.from_turns(trajectory, {} * trajectory.returns[..., None])
"""


class Scripted:
    """Stands in for training. The best rate is 0.008 at equal updates, and 0.002 at
    equal tokens; the reported seeds would choose otherwise."""

    def __init__(self, monkeypatch):
        self.calls, self.fail_at, self.pause, self.values = [], None, 0, {}
        monkeypatch.setattr(_runner.Runner, "run", lambda _, *x: self.run(*x))

    def run(self, wanted, budget, tick):
        if len(self.calls) == self.fail_at:
            raise RuntimeError("killed")
        time.sleep(self.pause)
        rate, seed = wanted.point.get(RATE, 1), wanted.seed
        self.calls.append((wanted.arm.name, *wanted.point.values(), seed))
        start = {"updates": 0, "tokens": 0, "seconds": 0, "eval/success": 0.1}
        at = {}
        for measure, best in {"updates": 0.008, "tokens": 0.002}.items():
            value = 0.3 + 0.1 * seed + (0.2 + 0.01 * seed) * (wanted.arm.name != "grpo")
            value = -abs(math.log(rate / best)) if seed > 99 else value
            value = self.values.get((rate, seed), value)
            at[measure] = start | {"updates": 4, "tokens": 100, "eval/success": value}
            at[measure]["seconds"] = 8 if wanted.arm.name == "grpo" else 16
        at = {mark(x, budget or 100): at[x] for x in wanted.measures}
        curve = [start, *list(at.values())[:1]]
        return Record(seed, wanted.point, budget or 100, curve=curve, at=at)


@pytest.fixture
def scripted(monkeypatch):
    return Scripted(monkeypatch)


def run(folder, methods=("grpo", "rloo"), **options):
    options = {"seeds": 3, "quiet": True} | options
    return compare(methods, small_config(**COLD), folder, **options)


def test_the_tables_hold_the_worked_figures(tmp_path, scripted):
    run(tmp_path, ["grpo", Arm("x", "=a|b", "rloo")], target=0.45)
    page = (tmp_path / "table.md").read_text(encoding="utf-8")
    # Differences of 0.20, 0.21 and 0.22; Student's t for two degrees is 4.303.
    assert r"| =a\|b | 0.610 ± 0.273 | +0.210 ± 0.025 | 0.610 | 0 | 0 | 100 |" in page
    # In the baseline's 8 seconds it is halfway from 0.1 to 0.5, 0.61 and 0.72.
    assert r"| =a\|b | 0.355 ± 0.137 | -0.045 ± 0.112 |" in page
    assert "| grpo | not reached | 1 of 3 |" in page
    assert r"| =a\|b | 69 | 3 of 3 |" in page  # 100 * (0.45 - 0.1) / (0.61 - 0.1)
    rows = list(csv.DictReader((tmp_path / "table.csv").open()))
    assert rows[2]["method"] == "'=a|b"
    assert float(rows[2]["difference"]) == pytest.approx(0.21)
    assert r"\bottomrule" in (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_method_that_is_faster_than_the_baseline_has_as_much_time(tmp_path, scripted):
    table = run(tmp_path, ["rloo", "grpo"]).tables()["time"]
    assert table.title == "At equal time: 8 s"
    assert [row[1][:5] for row in table.rows] == ["0.355", "0.400"]


def test_a_target_does_not_count_once_the_tokens_are_spent(tmp_path, scripted):
    found = run(tmp_path, target=0.45)
    later = {"updates": 8, "tokens": 101, "value": 0.9}
    found.results["grpo"]["tokens"].curves[0].append(later)
    assert found.tables()["target"].rows[0] == ["grpo", "not reached", "1 of 3"]


def test_a_grid_is_widened_and_chosen_on_other_seeds(tmp_path, scripted):
    options = {"grid": {RATE: [0.001, 0.002]}, "tuning_seeds": [100]}
    scripted.fail_at = 3
    with pytest.raises(RuntimeError, match="killed"):
        run(tmp_path, ["grpo"], **options)
    scripted.fail_at = None
    results = run(tmp_path, ["grpo"], **options).results["grpo"]
    assert [x.options[RATE] for x in results.values()] == [0.008, 0.002]
    assert not results["updates"].at_edge
    tuned = [rate for _, rate, seed in scripted.calls if seed == 100]
    assert tuned == [0.001, 0.002, 0.004, 0.008, 0.016]
    assert len(scripted.calls) == len(set(scripted.calls)) == 5 + 2 * 3


def chosen_rate(folder, scripted, ends, **options):
    """`ends` has two tuning seeds' values at each rate but the lowest."""
    rates = [0.001, 0.002, 0.004, 0.008]
    for rate, values in zip(rates, [(0.1, 0.1), *ends], strict=True):
        scripted.values |= {(rate, 100): values[0], (rate, 101): values[1]}
    found = run(
        folder, ["grpo"], grid={RATE: rates}, tuning_seeds=[100, 101], **options
    )
    return found.results["grpo"]["updates"].options[RATE]


BEFORE_A_BREAK = [(0.6, 0.6), (0.7, 0.7), (0.1, 0.1)]


@pytest.mark.parametrize(
    ("ends", "rate"),
    [
        (BEFORE_A_BREAK, 0.002),
        ([(0.3, 0.3), (0.7, 0.7), (0.1, 0.1)], 0.004),  # Worth the risk.
        ([(0.6, 0.6), (0.9, 0.5), (0.6, 0.6)], 0.002),  # One lucky seed.
        ([(0.68, 0.68), (0.7, 0.7), (0.69, 0.69)], 0.002),  # A near tie.
        ([(0.6, 0.6), (0.7, 0.7), (0.69, 0.69)], 0.004),
    ],
)
def test_a_grid_chooses_cautiously(tmp_path, scripted, ends, rate):
    assert chosen_rate(tmp_path, scripted, ends) == rate


def test_a_comparison_keeps_the_rule_that_it_began_with(tmp_path, scripted):
    for _ in range(2):
        assert chosen_rate(tmp_path, scripted, BEFORE_A_BREAK) == 0.002
    (tmp_path / "runs/choice.json").unlink()
    for _ in range(2):
        assert chosen_rate(tmp_path, scripted, BEFORE_A_BREAK) == 0.004
    assert chosen_rate(tmp_path, scripted, BEFORE_A_BREAK, afresh=True) == 0.002


def test_a_seed_that_never_learns_is_counted_apart(tmp_path, scripted):
    scripted.values = {(1, 0): 0.14, (1, 1): 0.08, (1, 2): -0.2, (1, 3): 0.16}
    table = run(tmp_path, ["grpo"], seeds=4).tables()["updates"]
    row = dict(zip(table.header, table.rows[0], strict=True))
    assert (row["Collapsed"], row["Never learnt"]) == ("1", "2")


def test_a_grid_skips_the_methods_that_lack_its_option(tmp_path, scripted):
    found = run(tmp_path, grid={"method_options.ddof": [0, 1]}, tuning_seeds=1)
    assert found.results["rloo"]["updates"].options == {}
    assert "ddof=0 (edge)" in str(found)
    assert [call[0] for call in scripted.calls].count("rloo") == 3


def test_an_edited_method_is_run_afresh(tmp_path, scripted, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for scale, runs in (("1", 6), ("(1)", 0), ("2.5", 3)):
        (tmp_path / "edited.py").write_text(MINE.format(scale))
        importlib.invalidate_caches()
        sys.modules.pop("edited", None)
        scripted.calls.clear()
        run(tmp_path / "out", ["grpo", "edited:Raw"], quiet=False)
        assert len(scripted.calls) == runs
        assert ("Raw is run afresh" in (said := capsys.readouterr().err)) == (runs == 3)
        assert ("Raw reuses 3 stored runs;" in said) == (runs == 0)


def test_an_edited_rule_runs_its_methods_afresh(tmp_path, scripted, monkeypatch):
    run(tmp_path, ["grpo", "lapo"])
    read = code.source_of

    def edited(file):
        is_rule = file == inspect.getfile(inspect.unwrap(credax.lapo_advantages))
        return read(file).replace("jnp.tanh", "jnp.sign") if is_rule else read(file)

    monkeypatch.setattr(code, "source_of", edited)
    run(tmp_path, ["grpo", "lapo"])
    assert [name for name, _ in scripted.calls[6:]] == ["lapo"] * 3


def test_replaced_weights_are_run_afresh(tmp_path, scripted):
    config = small_config(**COLD)
    for seed, runs in ((0, 1), (0, 1), (1, 2)):
        run = untrained_run(dataclasses.replace(config, seed=seed))
        save_pretrained(run.policy.model, None, tmp_path / "model")
        loaded = small_config(**COLD, model={"pretrained": str(tmp_path / "model")})
        compare(["grpo"], loaded, tmp_path / "out", seeds=1, quiet=True)
        assert len(scripted.calls) == runs


def test_afresh_makes_all_again_and_keeps_the_earlier_runs(tmp_path, scripted):
    run(tmp_path), run(tmp_path, afresh=True), run(tmp_path)
    assert len(scripted.calls) == 12
    assert len(list(tmp_path.glob("earlier/*/*/seed*.json"))) == 6


def test_what_is_reported_can_change_without_training(tmp_path, scripted):
    run(tmp_path)
    with pytest.raises(ValueError, match="did you mean 'eval/success'"):
        run(tmp_path, watched=["eval/sucess"])
    assert "eval/success" in str(run(tmp_path, watched=["eval/success"], target=0.2))
    assert len(scripted.calls) == 6
    run(tmp_path, token_budget=50), run(tmp_path)
    assert len(scripted.calls) == 12


@pytest.mark.slow
def test_a_method_whose_updates_are_not_finite_is_not_hidden(tmp_path, capsys):
    broken = Arm("broken", method="tests.support:Poisoned", options={"rate": 1.0})
    found = run(tmp_path, [broken], seeds=1, quiet=False)
    assert found.results["broken"]["updates"].collapsed == 1
    assert (
        capsys.readouterr().err.count("broken, seed 0: the update was not finite") == 1
    )


def test_two_jobs_divide_the_runs(tmp_path, scripted):
    scripted.pause, found = 0.2, []
    jobs = [
        threading.Thread(target=lambda: found.append(str(run(tmp_path)))) for _ in "ab"
    ]
    [job.start() for job in jobs], [job.join() for job in jobs]
    assert len(scripted.calls) == len(set(scripted.calls)) == 6
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["grpo", "grpo"]}, "each once"),
        ({"methods": ["grpo", "lapoo"]}, "did you mean 'lapo'"),
        ({"methods": ["grpo", "taspo"]}, "TASPO needs a task with hint"),
        ({"seeds": 0}, "number of seeds"),
        ({"tuning_seeds": [1]}, "must all differ"),
        ({"grid": {"optimizer.rate": [1]}}, "did you mean"),
        ({"grid": {RATE: [0.1, 2]}}, "learning_rate must be"),
        ({"grid": {"method_options.x": [1]}}, "no method has"),
        ({"grid": {"steps": [1, 2]}}, "cannot differ"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, scripted, options, message):
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **options)
    assert not scripted.calls


def test_a_table_of_the_users_is_not_replaced(tmp_path, scripted):
    (tmp_path / "table.md").write_text("mine")
    with pytest.raises(ValueError, match="that no comparison wrote"):
        run(tmp_path)


@pytest.mark.slow
def test_a_run_is_the_run_that_train_makes_though_it_was_stopped(tmp_path, monkeypatch):
    config = small_config(method="grpo", optimizer={"warmup_steps": 0}, seed=1)
    config = dataclasses.replace(
        config, eval=dataclasses.replace(config.eval, episodes=512)
    )
    faster = dataclasses.replace(config.optimizer, learning_rate=0.03)
    rows = train(
        dataclasses.replace(config, optimizer=faster), tmp_path / "run", quiet=True
    ).metrics
    tokens = np.cumsum([row.get("tokens/play", 0) for row in rows])
    options = {"seeds": [1], "grid": {RATE: [0.03]}, "token_budget": int(tokens[3]) - 1}
    options |= {"watched": ["train/reward"], "quiet": True}

    calls, learn = [], Trainer.learn

    def failing_once(*arguments):
        calls.append(0)
        return 1 / 0 if len(calls) == 4 else learn(*arguments)

    monkeypatch.setattr(Trainer, "learn", failing_once)
    config = dataclasses.replace(config, seed=0)
    with pytest.raises(ZeroDivisionError):
        compare(["grpo"], config, tmp_path / "out", **options)
    results = compare(["grpo"], config, tmp_path / "out", **options).results["grpo"]
    assert len(calls) == 5 and not list(tmp_path.rglob("*.unfinished"))

    curve = [
        [x["updates"], x["tokens"], x["value"]] for x in results["updates"].curves[0]
    ]
    expected = [[step, tokens[step], rows[step]["eval/success"]] for step in (0, 2, 4)]
    assert len({point[2] for point in expected}) == 3
    np.testing.assert_allclose(curve, expected, atol=1e-4)
    assert results["tokens"].values("updates") == [2]
    assert results["updates"].values("train/reward") == pytest.approx(
        np.mean([row["train/reward"] for row in rows[1:]])
    )


@pytest.mark.slow
def test_the_command_compares_a_users_method_on_text(tmp_path, tiny_checkpoint):
    (tmp_path / "mine.py").write_text(MINE.format(1))
    (tmp_path / "coin.py").write_text(
        f"""
class Coin:
    def reset(self, seed):
        return "Call.", {{"admissible_actions": ["heads", "tails"]}}

    def step(self, action):
        return "", float(action == "heads"), True, False, {{}}

def get_config():
    options = {{"make": Coin, "max_turns": 1, "admissible": True, "eval_seeds": 32}}
    config = {{"task": "env", "task_options": options, "steps": 4, "batch_size": 2}}
    config |= {{"optimizer": {{"learning_rate": 0.02, "warmup_steps": 0}}}}
    return config | {{"model": {{"pretrained": {tiny_checkpoint!r}}}}}
"""
    )
    command = [sys.executable, "-m", "credax", "compare", "--methods=grpo,mine:Raw"]
    command += ["--seeds=2", "--config=coin.py", "--config.warm_start.steps=0"]
    done = subprocess.run(
        [*command, "--output=out"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "runs are left, about" in done.stderr and "| mine:Raw |" in done.stdout
    curves = list(csv.DictReader((tmp_path / "out/curves.csv").open()))
    starts = {(x["seed"], x["value"]) for x in curves if x["updates"] == "0"}
    assert len(starts) == 2  # The methods start alike at each seed.
    ends = [float(x["value"]) for x in curves if x["updates"] == "4"]
    assert min(ends) > max(float(value) for _, value in starts)
