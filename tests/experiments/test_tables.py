import dataclasses
import json

import numpy as np
import pytest
import scipy.stats

from credax.training import train
from credax.training._experiment import Experiment
from credax.training._progress import Progress
from experiments import results_page
from experiments._pages import DOCS, RESULTS
from experiments.tables import TABLES, _report, _running, _store, pilot, repeat
from experiments.tables.__main__ import run, shrunk
from experiments.tables._design import Arm, Setting, Table
from experiments.tables._grid import Grid
from experiments.tables._running import Job
from experiments.tables._statistics import estimate, finding, paired
from experiments.tables._training import Runner, Start
from tests.support import small_config

QUIET = Progress(quiet=True)
every_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@every_table
def test_the_committed_pages_are_what_the_stored_runs_give(table):
    job = Job(table, RESULTS, QUIET)
    assert job.estimate_seconds() == 0
    raw = job.run()
    stored = _store.read(RESULTS / f"{table.name}.json")
    assert stored["arms"] == json.loads(json.dumps(raw["arms"]))
    page = _report.page(table, raw, f"../../experiments/results/{table.name}.png")
    assert (DOCS / "tables" / f"{table.name}.md").read_text(encoding="utf-8") == page
    latex = (RESULTS / f"{table.name}.tex").read_text(encoding="utf-8")
    assert latex == _report.latex(table, raw)


def test_the_setting_on_hops_is_the_one_that_the_pilot_chose():
    name, steps = pilot.choose(_store.read(RESULTS / "runs/pilot.json")["results"])
    config = TABLES["leaderboard"].setting.config
    assert (config.task_options, config.steps) == (pilot.CANDIDATES[name], steps)


def test_the_speed_page_has_the_times_of_one_cpu():
    names = ("scoring", "sampling", "grpo", "search", "first_update")
    assert len({run["cpu"] for run in results_page._read(*names).values()}) == 1


def test_the_results_pages_are_what_the_benchmarks_files_give():
    for name, page in results_page.pages().items():
        assert (DOCS / name).read_text(encoding="utf-8") == page


@pytest.mark.slow
def test_quick_tables_are_written_apart_from_the_real_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each table compiles anew. These two have claims, an audit and shared arms.
    names = ["leaderboard", "lapo"]
    run(names, quick=True, output=None)
    folder = tmp_path / "runs/quick-tables"
    for name in names:
        assert "these figures mean nothing" in (folder / f"{name}.md").read_text()
        assert r"\bottomrule" in (folder / f"{name}.tex").read_text()
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    arms = {path.stem for path in (folder / "runs/hops").iterdir()}
    assert arms == {arm.name for name in names for arm in shrunk(TABLES[name]).arms}


@pytest.mark.slow
@every_table
def test_every_arm_of_a_quick_table_fits_its_task(table):
    small = shrunk(table)
    for arm in small.arms:
        experiment = Experiment(small.setting.config_of(arm))
        experiment.check()
        assert experiment.config.steps == 2


@pytest.mark.slow
def test_a_run_of_the_harness_is_the_run_that_train_makes(tmp_path):
    config = small_config(method="grpo", optimizer={"warmup_steps": 0})
    config = dataclasses.replace(
        config, eval=dataclasses.replace(config.eval, episodes=512)
    )
    faster = dataclasses.replace(config.optimizer, learning_rate=0.03)
    rows = train(
        dataclasses.replace(config, optimizer=faster), tmp_path, quiet=True
    ).metrics
    tokens = np.cumsum([row.get("tokens/play", 0) for row in rows])
    setting = dataclasses.replace(
        shrunk(TABLES["lapo"]).setting, config=config, token_budget=tokens[3] - 1
    )

    start = Start(setting, QUIET)
    runner = Runner(start, Arm("", "", "grpo"))
    curves = runner.run(0.03, 0, ("updates", "tokens"), whole_curve=True)
    assert curves["updates"][0][2] == start.success(0)
    expected = [[step, tokens[step], rows[step]["eval/success"]] for step in (0, 2, 4)]
    assert len({point[2] for point in expected}) == 3
    np.testing.assert_allclose(curves["updates"], expected, atol=1e-4)
    np.testing.assert_allclose(curves["tokens"][-1], expected[1], atol=1e-4)


class Scripted:
    """Stands in for training: tuning seeds favour one rate, the others another."""

    def __init__(self, monkeypatch):
        self.calls, self.fail_at, self.warm = [], None, 0.25
        for module in (_running, repeat):
            monkeypatch.setattr(module, "Start", lambda *_: self)
            monkeypatch.setattr(module, "Runner", lambda start, arm: self)

    def success(self, seed):
        return self.warm + seed / 100

    def run(self, rate, seed, measures, *, whole_curve):
        if len(self.calls) == self.fail_at:
            raise RuntimeError("killed")
        self.calls.append((rate, seed))
        score = -rate if seed >= 100 else rate
        start = [[0, 0, self.success(seed)]] * whole_curve
        return {
            m: [*start, [1, 1, score if m == "updates" else -score]] for m in measures
        }


def test_rates_are_tuned_on_other_seeds_and_a_stopped_table_carries_on(
    tmp_path, monkeypatch
):
    training, setting = Scripted(monkeypatch), TABLES["lapo"].setting
    table = Table(name="t", title="", setting=setting, arms=(Arm("o", "", "oracle"),))
    training.fail_at = 18
    with pytest.raises(RuntimeError, match="killed"):
        Job(table, tmp_path, QUIET).run()
    training.fail_at = None
    result = Job(table, tmp_path, QUIET).run()["arms"]["o"]
    assert len(training.calls) == len(set(training.calls)) == 4 * 5 + 2 * 20
    assert result["updates"]["rate"] == min(setting.learning_rates)
    assert result["tokens"]["rate"] == max(setting.learning_rates)

    changed = (Arm("o", "", "oracle", {"weight": 2}),)
    assert Job(table, tmp_path, QUIET).estimate_seconds() == 0
    with pytest.raises(ValueError, match=r"method\.weight was 1\.0, now 2\.0"):
        Job(dataclasses.replace(table, arms=changed), tmp_path, QUIET)


def test_runs_from_unlike_warm_starts_are_never_compared(tmp_path, monkeypatch):
    training, setting = Scripted(monkeypatch), TABLES["lapo"].setting
    old, new = Arm("old", "", "oracle"), Arm("new", "", "oracle")

    def run_arms(*arms):
        table = Table(name="t", title="", setting=setting, arms=arms)
        return Job(table, tmp_path, QUIET).run()

    run_arms(old)
    training.warm, training.calls = 0.5, []
    with pytest.raises(ValueError, match="hops holds runs from another warm start"):
        run_arms(old, new)
    assert not training.calls

    run_arms(new)
    with pytest.raises(ValueError, match="hops holds runs from another warm start"):
        run_arms(old, new)
    weighted = Arm("weighted", "", "oracle", imitation="abseeker")
    assert set(run_arms(old, weighted)["arms"]) == {"old", "weighted"}


def test_a_repeat_tells_another_warm_start_from_another_curve(tmp_path, monkeypatch):
    training, setting = Scripted(monkeypatch), TABLES["lapo"].setting
    table = Table(name="t", title="", setting=setting, arms=(Arm("o", "", "oracle"),))
    Job(table, tmp_path, QUIET).run()
    monkeypatch.setattr(repeat.jax, "clear_caches", lambda: None)

    def outcomes():
        return list(repeat.repeat([table, table], tmp_path))

    training.calls = []
    assert outcomes() == [("hops/o", "same")]
    assert training.calls == [(min(setting.learning_rates), setting.seeds[0])]
    training.run = lambda *_, **__: {"updates": [[0, 0, 0.25], [1, 1, 0.9]]}
    assert outcomes() == [("hops/o", "another curve")]
    training.warm = 0.5
    assert outcomes() == [("hops/o", "another warm start")]


def test_unfair_designs_unknown_names_and_damaged_files_are_refused(tmp_path):
    table = TABLES["lapo"]
    for seeds in [(0, 1, 2), (0, 1, 2, 3, 100)]:
        with pytest.raises(ValueError, match="5 seeds or more, apart from"):
            Setting(**vars(table.setting) | {"seeds": seeds})
    with pytest.raises(ValueError, match="needs the oracle"):
        dataclasses.replace(table, arms=table.arms[:2])
    with pytest.raises(ValueError, match="did you mean 'lapo'"):
        run(["lapoo"], False, None)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/lapo.json").write_text("{")
    with pytest.raises(ValueError, match=r"cannot read .*lapo\.json"):
        run(["lapo"], False, str(tmp_path))


def test_paired_intervals_match_scipy_and_the_detectable_effect_is_detected():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 10))
    result = paired(first, second)
    low, high = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert (result.mean - result.margin, result.mean + result.margin) == pytest.approx(
        (low, high)
    )

    draws = rng.normal(result.detectable, np.std(first - second, ddof=1), (1000, 10))
    found = np.mean([finding(estimate(draw), 1) == "seen" for draw in draws])
    assert found == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    ("mean", "margin", "word"),
    [
        (0.05, 0.04, "seen"),
        (0, 0.01, "not seen"),
        (-0.2, 0.1, "not seen"),
        (0.01, 0.04, "unresolved"),
    ],
)
def test_findings(mean, margin, word):
    assert finding(estimate([0, 1])._replace(mean=mean, margin=margin), 0.02) == word


def test_labels_stay_text_in_both_kinds_of_table():
    grid = Grid("50%", ["a|b"], [["x_1 & <b>\n$"]])
    assert grid.markdown().splitlines()[::2] == [r"| a\|b |", r"| x_1 & \<b> $ |"]
    assert r"x\_1 \& $<$b$>$" in grid.latex() and r"\caption{50\%}" in grid.latex()
