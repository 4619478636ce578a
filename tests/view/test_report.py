import dataclasses
import json
import shutil

import filelock
import jax
import jax.numpy as jnp
import pytest
from playwright.sync_api import sync_playwright

from credax._core.checks import InputError
from credax.cli import main
from credax.methods import Credit, Extra, Lookahead
from credax.rollout import Policy, Probes
from credax.tasks import Env, turn_text
from credax.traces import read_episodes
from credax.training import train
from credax.training._storage._episodes import save_group
from credax.view import _groups, report
from tests.methods.test_lookahead import Copied, Ladder
from tests.support import (
    read_groups,
    skip_outside_ci,
    small_config,
    tiny_model,
    write_lines,
)
from tests.training.test_lost_work import bucket  # noqa: F401

MARKUP = "</script><img src=x onerror='document.title=1'>{{ 1 + 1 }}<!--"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        skip_outside_ci("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser):
    """Opens a folder's report, which may fetch nothing and log nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))

    def open_report(folder):
        page.goto(address := report(folder).as_uri())
        events.remove(address)
        return page

    yield open_report
    page.close()
    assert not events


@pytest.fixture
def folder(format_1, tmp_path):
    """A run of an old release, without its checkpoint."""
    without = shutil.ignore_patterns("checkpoints")
    return shutil.copytree(format_1 / "format1", tmp_path / "r", ignore=without)


def save(folder, step, *credits, text="look"):
    def record(turns):
        said = {"role": "assistant", "content": text, "name": text}
        heard = {"role": "user", "content": text}
        return {
            "reward": 1,
            "truncated": len(turns) > 1,
            "messages": [heard, said] * len(turns),
            "turn_credit": [
                {"message": 2 * t + 1, "reward": 0, "credit": x, "evidence": {text: x}}
                for t, x in enumerate(turns)
            ],
        }

    (folder / "episodes").mkdir(exist_ok=True)
    write_lines(folder / f"episodes/{step:06d}.jsonl", map(record, credits))


def texts(page, selector):
    return [
        x.replace("\u2212", "-") for x in page.locator(selector).all_text_contents()
    ]


@pytest.mark.slow
def test_the_page_shows_what_a_run_saved(opened, tmp_path, capsys):
    task = {"min_hops": 1, "max_hops": 1, "num_entities": 3, "legal_only": True}
    cold = {"method": "lapo", "task_options": task, "warm_start": {"steps": 0}}
    run = train(small_config(**cold, steps=2, episodes_every=1), tmp_path, quiet=True)
    main(["view", f"--workdir={tmp_path}"])
    assert capsys.readouterr().out == f"Report: {tmp_path / 'report.html'}\n"
    page = opened(tmp_path)
    assert texts(page, "#success .legend span") == [
        f"{label} {run.metrics[-1][f'{split}/success']:.4g} at step 2"
        for split, label in {"eval": "held-out", "train": "training"}.items()
    ]
    first, _ = read_groups(tmp_path / "episodes")
    page.click("#earlier")
    turns = [turn for record in first for turn in record["turn_credit"]]
    credit = [float(text.split()[1]) for text in texts(page, ".credit")]
    assert credit == pytest.approx([x["credit"] for x in turns], abs=0.006)
    assert any(credit) and turns[0]["evidence"]
    figures = [float(text.split()[-1]) for text in texts(page, ".figures span")]
    expected = [
        x for turn in turns for x in (turn["reward"], *turn["evidence"].values())
    ]
    assert figures == pytest.approx(expected, rel=1e-3)
    for role, selector in {"assistant": ".action", "user": ".observation"}.items():
        messages = [x for record in first for x in record["messages"][1:]]
        said = [x["content"] for x in messages if x["role"] == role]
        assert texts(page, selector) == said


def test_a_step_is_chosen_by_list_button_or_curve(opened, folder):
    for step in (1, 2):
        save(folder, step, [step, None], [-step])
    page = opened(folder)
    second = ["credit +2.00", "credit not finite", "credit -2.00"]
    assert texts(page, ".credit") == second and page.is_disabled("#later")
    page.select_option("#step", "Step 1")
    assert texts(page, ".credit")[0] == "credit +1.00" and page.is_disabled("#earlier")
    page.click("#later")
    assert texts(page, ".credit") == second
    page.click("#success svg")
    assert page.input_value("#step") == "Step 1"
    for across, step in {400: 1, 580: 2}.items():
        page.hover("#success svg", position={"x": across, "y": 50})
        assert texts(page, "#success .legend .train") == [f"training 0 at step {step}"]


@pytest.mark.parametrize("width", [1280, 360])
def test_rollouts_lie_side_by_side_coloured_by_credit(opened, folder, width):
    save(folder, 1, [1, 0.5], [-1, 0], text="wide" * 50)
    page = opened(folder)
    page.set_viewport_size({"width": width, "height": 700})
    page.evaluate("new Promise(requestAnimationFrame)")  # The charts are redrawn.
    cards = page.locator(".rollout .turn")
    left, _, right, _ = (card.bounding_box() for card in cards.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    colours = cards.evaluate_all(
        r"x => x.map(e => getComputedStyle(e).backgroundColor.match(/[\d.]+/g))"
    )
    best, half, worst, none = ([float(x) for x in colour] for colour in colours)
    assert best[2] > best[0] and worst[0] > worst[2]
    assert best[3] == worst[3] > half[3] > none[3] == 0


def test_users_text_stays_text(opened, folder):
    save(folder, 1, [1, 2], text=MARKUP)
    write_lines(folder / "metrics.jsonl", [{"step": 0, MARKUP: 3}])
    config = json.loads((folder / "config.json").read_text())
    config["task"] = config["model"]["pretrained"] = MARKUP  # Neither can be loaded.
    (folder / "config.json").write_text(json.dumps(config))
    page = opened(folder)
    assert texts(page, ".rollout .text, .top b") == [MARKUP] * 5
    assert texts(page, "#metric option, .legend b, .prompt .text") == [MARKUP] * 3
    assert texts(page, ".figures span")[1] == f"{MARKUP} 1"
    assert page.text_content("#about").count(MARKUP) == 2
    assert not page.locator("img").count() and page.title() != "1"


def test_controls_and_charts_agree_after_back(folder, browser):
    write_lines(folder / "metrics.jsonl", [{"step": 0, "reward": 1, "entropy": 2}])
    with browser.new_page(offline=True) as page:
        page.goto(report(folder).as_uri())
        page.select_option("#metric", "entropy")
        page.goto("about:blank")
        page.go_back()
        assert texts(page, "#other .legend b") == [page.input_value("#metric")]


def test_an_episode_that_the_method_found_is_marked(opened, folder):
    save(folder, 1, [0], [1])
    [[own, found]] = read_groups(folder / "episodes")
    write_lines(folder / "episodes/000001.jsonl", [own, found | {"extra": True}])
    assert texts(opened(folder), ".rollout:has(.flag) .credit") == ["credit +1.00"]


@pytest.fixture
def ladder(tokenizer, monkeypatch):
    monkeypatch.setattr(Ladder, "steps", [])
    options = {"admissible": True, "history": False, "max_action_tokens": 16}
    task = Env(tokenizer=tokenizer, make=Copied, max_turns=6, **options)
    policy = Policy(tiny_model(len(tokenizer), num_layers=1))
    return Probes(policy, task, [0, 1], group_size=32)


@pytest.mark.slow
def test_credit_that_only_extra_episodes_have_is_shown(opened, folder, ladder):
    played, found = (ladder.play(jax.random.key(seed)) for seed in (0, 1))
    found = dataclasses.replace(found, rollout_key=played.rollout_key)  # As replays do.
    n = int(found.turn_mask[1, :, 1].argmax())
    weights = jnp.zeros(found.turn_mask.shape).at[1, n, 1].set(0.75)
    advantages = found.to_tokens(weights)
    extra = Extra(dataclasses.replace(found, action_mask=advantages != 0), advantages)
    credit = Credit.from_turns(played, 0 * played.reward, extra=extra)
    save_group(folder / "episodes", 1, ladder.task, played, credit)

    page, last = opened(folder), ".rollout:last-child"
    assert "32 rollouts, then 1 that the method found" in page.text_content("#group")
    assert "No turn" not in page.text_content("#group")
    assert texts(page, f"{last} .top > span") == ["1", "credit +0.75"]
    assert texts(page, f"{last} h3 .faint") == [f"return {found.returns[1, n]:g}"]
    assert texts(page, f"{last} .text") == [
        turn_text(ladder.task, found[1, n], 1, action=x) for x in (True, False)
    ]
    second = page.locator(".rollout .turn:nth-of-type(2)").first.bounding_box()
    assert page.locator(f"{last} .turn").bounding_box()["y"] == second["y"]
    assert [x.notes for x in read_episodes(folder / "episodes")] == [()] * 32


@pytest.mark.slow
def test_actions_put_in_a_rollout_are_shown_without_its_outcome(opened, folder, ladder):
    key, method = jax.random.key(0), Lookahead()
    played = method.collect(key, None, ladder)
    credit = method.credit(key, None, ladder, played)
    save_group(folder / "episodes", 1, ladder.task, played, credit)
    [group] = read_groups(folder / "episodes")

    page = opened(folder)
    copies = page.locator(".rollout", has_text="found by the method")
    assert copies.count() == len(group[0]["extra_episodes"]) > 0
    assert not copies.locator(".observation, .figures").count()
    assert "return" not in "".join(copies.all_text_contents())
    found, advantages = credit.extra
    n = int(advantages.any((1, 2, 3)).argmax())
    weights = found._turn_means(advantages)[n]
    shown = [float(x.split()[1]) for x in texts(copies, ".credit")]
    assert shown == pytest.approx(weights[weights != 0].tolist(), abs=0.006)
    sources = weights.any(-1).nonzero()[0] * len(group) // len(weights)
    assert copies.locator("h3 .faint").all_text_contents() == [
        f"actions for rollout {x}" for x in sources
    ]


def test_a_rollouts_flags_stay_in_its_column(opened, folder):
    save(folder, 1, [0, 0], [1, -0.001])
    [group] = read_groups(folder / "episodes")
    write_lines(folder / "episodes/000001.jsonl", [x | {"extra": True} for x in group])
    page = opened(folder)
    page.set_viewport_size({"width": 360, "height": 700})
    fits = "x => x.every(e => e.scrollWidth <= e.clientWidth)"
    assert page.locator(".rollout h3").evaluate_all(fits)
    assert texts(page, ".credit")[-1] == "credit 0.00"


def test_focus_survives_the_first_step(opened, folder):
    for step in (1, 2):
        save(folder, step, [1])
    page = opened(folder)
    page.press("#earlier", "Enter")
    page.keyboard.press("ArrowDown")
    assert page.input_value("#step") == "Step 2"


def test_a_null_breaks_a_line_and_a_missing_value_does_not(opened, folder):
    losses = [1, 2, None, 4, float("nan")]
    rows = [{"step": i, "train/loss": x, "void": None} for i, x in enumerate(losses)]
    rows[0]["eval/loss"] = rows[4]["eval/loss"] = 0.5
    write_lines(folder / "metrics.jsonl", rows)
    page = opened(folder)
    page.select_option("#metric", "loss")
    for split, moves in {"train": "MLM", "eval": "ML"}.items():
        path = page.get_attribute(f"#other path.{split}", "d")
        assert "".join(filter(str.isalpha, path)) == moves
    assert "not finite: 2" in page.text_content("#other")
    page.select_option("#metric", "void")
    assert "not finite: 5" in page.text_content("#other")


def test_a_run_can_be_read_while_it_writes(opened, folder):
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "train/succ')
    with filelock.FileLock(folder / ".lock"):
        page = opened(folder)
    assert "step 2 of 2" in page.text_content("#about")
    assert "no episodes" in page.text_content("#kept") and page.is_hidden("#step")
    for name in texts(page, "#metric option"):  # Some are constant, and some tiny.
        page.select_option("#metric", name)
        assert page.locator("#other circle").count()
    (folder / "metrics.jsonl").unlink()
    assert "Nothing has been logged" in opened(folder).text_content("#success")


def test_a_long_run_is_thinned_and_says_so(opened, folder, monkeypatch):
    rows = ({"step": step, "train/reward": step} for step in range(5000))
    write_lines(folder / "metrics.jsonl", rows)
    for step in range(1, 151):
        save(folder, step, [1])
    page = opened(folder)
    assert "100 of the 150 saved groups" in page.text_content("#kept")
    assert page.get_attribute("#other path", "d").count(",") == 500
    assert "mean of up to 10 values" in page.text_content("#other")
    assert texts(page, "#other .legend") == ["training 4995 at step 4999"]

    size = report(folder).stat().st_size
    for step in range(1, 151):
        save(folder, step, [1])
        path = folder / f"episodes/{step:06d}.jsonl"
        path.write_text(path.read_text().replace('t": "look', 't": "' + "x" * 9000))
    monkeypatch.setattr(_groups, "MAX_BYTES", 50_000)
    steps = texts(opened(folder), "#step option")
    assert (steps[0], steps[-1]) == ("Step 1", "Step 150")
    assert f"{len(steps)} of the 150" in page.text_content("#kept")
    assert "[7,000 characters not shown]" in page.text_content(".action")
    assert (folder / "report.html").stat().st_size < size + 50_000


def test_only_its_own_report_is_replaced(folder, tmp_path):
    path = report(folder, tmp_path / "new/page.html")
    assert report(folder, path) == path and not (folder / "report.html").exists()
    for other in ("mine", "<title>credax: credit by turn</title>"):
        path.write_text(other)
        with pytest.raises(InputError, match="is not a report of credax"):
            report(folder, path)
        assert path.read_text() == other


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metrics.jsonl", "{\n{}\n", "line 1: not valid JSON"),
        ("metrics.jsonl", '{"step": 0, "a": "b"}\n', "line 1: not a step"),
        ("episodes/000001.jsonl", "{", "000001.jsonl is not a group"),
        ("episodes/000001.jsonl", "{}", "000001.jsonl is not a group"),
        ("report.html/file", "", "is a folder"),
    ],
)
def test_a_damaged_folder_is_named(folder, name, content, message):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        report(folder)


def test_the_command_refuses_what_is_no_run(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["view", f"--workdir={tmp_path / 'none'}"])
    assert "is not a work folder" in capsys.readouterr().err
    assert not (tmp_path / "none").exists()


@pytest.mark.usefixtures("bucket")
def test_a_run_in_a_bucket_is_reported_to_a_local_file(folder, tmp_path):
    save(folder, 1, [1], text="from afar")
    shutil.copytree(folder, tmp_path / "cloud/runs/r")
    page = report("gs://runs/r", tmp_path / "page.html").read_text()
    assert "from afar" in page and "eval/success" in page
    with pytest.raises(InputError, match="give an output file"):
        report("gs://runs/r")
