import itertools

import pytest

from credax.compare import estimate
from credax.papers._summary import finding
from credax.training import Experiment, changed
from experiments import _store, results_page
from experiments._pages import DOCS, RESULTS
from experiments.tables import TABLES, WITH_CURVES, pilot
from experiments.tables.__main__ import run, shrunk
from experiments.tables._report import full_page, summary_file
from tests.support import data_folder

every_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@every_table
def test_the_committed_pages_are_what_the_summaries_give(table):
    summary = _store.read(summary_file(table.name))
    page = (DOCS / "tables" / f"{table.name}.md").read_text(encoding="utf-8")
    link = f"../../experiments/results/tables/{table.name}.png"
    assert page == full_page(table, summary, link * (table.name in WITH_CURVES))
    for arm, measure in itertools.product(table.arms, ("updates", "tokens")):
        values = summary["values"][arm.name][measure]
        assert len(values) == len(table.setting.seeds)
        assert f"| {arm.label} | {estimate(values).text()} |" in page


def test_only_the_summaries_of_current_tables_are_kept():
    assert {x.stem for x in (RESULTS / "tables").iterdir()} == set(TABLES)


def piloted_options(task):
    candidates = _store.read(RESULTS / "pilot.json")["results"][task]
    best = max(candidates, key=pilot.room)
    assert pilot.room(best) >= 3
    return best["options"]


def test_the_corridor_is_the_one_that_the_pilot_chose():
    assert TABLES["corridor"].setting.config.task_options == piloted_options("corridor")


def test_long_hops_has_the_noise_that_the_pilot_chose():
    noise = TABLES["hops_long"].setting.config.task_options["outcome_noise"]
    assert piloted_options("hops") == {"outcome_noise": noise}


def test_the_speed_page_has_the_times_of_one_cpu():
    names = ("scoring", "sampling", "grpo", "interfaces")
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
    assert (folder / "tables/leaderboard.png").read_bytes().startswith(b"\x89PNG")
    arms = (folder / "comparisons/hops/runs").glob("*/inputs.json")
    assert sorted(path.parent.name[:-9] for path in arms) == sorted(
        {arm.name for name in names for arm in shrunk(TABLES[name]).arms}
    )


@pytest.mark.slow
@every_table
def test_every_arm_of_a_quick_table_fits_its_task(table, tmp_path, monkeypatch):
    if table.setting.config.task == "qa":
        monkeypatch.setenv("CREDAX_DATA", str(data_folder()))
    monkeypatch.chdir(tmp_path)
    small = shrunk(table)
    config = small.setting.with_files()
    for arm in small.arms:
        own = {"method": arm.method, "method_options": arm.options or {}}
        experiment = Experiment(changed(config, own | arm.changes))
        experiment.check()
        assert experiment.config.steps == 2


@every_table
def test_a_table_has_enough_seeds_and_on_tokens_an_oracle(table):
    setting = table.setting
    assert len(setting.seeds) >= (3 if setting.is_on_text else 5)
    assert not set(setting.seeds) & set(setting.tuning_seeds)
    assert setting.is_on_text or any(arm.is_oracle for arm in table.arms)


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="did you mean 'lapo'"):
        run(["lapoo"], False, None)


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
