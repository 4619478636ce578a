import importlib.metadata
import json

import numpy as np
import pytest
import scipy.stats

from credax._core.checks import InputError
from credax.traces import Episode, Turn, attribute, read_episodes, suspects
from credax.traces._alignment import align
from credax.traces._calls import trial_of
from credax.traces._trials import NO_SUCCESS, SAME_CALLS
from experiments.benchmarks.attribution import _planted, _trials
from experiments.benchmarks.attribution._household import Household, Move, Situation
from tests.support import data_folder


def run(task, reward, *steps):
    """A step is a message, or a tool with its arguments and perhaps its result."""
    messages = [{"role": "user", "content": f"Do task {task}."}]
    for step in steps:
        if isinstance(step, str):
            messages.append({"role": "assistant", "content": step})
            messages.append({"role": "user", "content": "Go on."})
            continue
        name, arguments, result = (*step, "Done.")[:3]
        call = {"function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "content": result})
    return {"task_id": task, "reward": reward, "messages": messages}


def find(what):
    return "find", {"q": what}


def pay(amount):
    return "pay", {"sum": amount}


def credit(*records, **options):
    return attribute(list(records), method="trials", quiet=True, **options)


def trial(*steps):
    [episode] = read_episodes([run("a", 0, *steps)])
    return trial_of(episode, has_tools=True)


def test_a_wrong_argument_is_blamed_beside_the_nearest_success():
    far, near, failed = credit(
        run("a", 1, find("x"), find("y"), find("z"), pay(5)),
        run("a", 1, "Hello.", find("x"), pay(5), "Bye."),
        run("a", 0, find("x"), "Is 7 right?", pay(7), "Paid."),
    )
    assert far["flags"] == ["the run succeeded"]
    assert failed["target"] == {"kind": "failure", "text": ""}
    assert failed["blame"] == {
        "index": 2,
        "agent": "assistant",
        "message": 5,
        "probability": None,
        "reason": 'No successful trial made pay({"sum": 7}).',
    }
    pairs = [[None, 0], [0, 1], [1, None], [2, 2], [3, 3]]
    assert failed["beside"] == {"id": near["id"], "pairs": pairs}
    # Of payments, 1 of 1 departs in failures and 0 of 2 in successes: 2/3 against 1/4.
    assert [x["credit"] for x in failed["turns"]] == pytest.approx(
        [0, 0, -8 / 11, 0], abs=1e-6
    )


def test_other_tasks_show_which_departure_is_harmless():
    pair = run("a", 1, find("x"), pay(5)), run("a", 0, find("y"), pay(7))
    assert credit(*pair)[1]["blame"]["index"] == 0
    free = [run("b", 1, find(x), pay(1)) for x in "pqr"]
    assert credit(*pair, *free)[1]["blame"]["index"] == 1


@pytest.mark.parametrize(("closing", "index"), [(["Sorry.", "Bye."], 1), ([], 0)])
def test_an_omission_is_blamed_where_the_call_was_due(closing, index):
    _, row = credit(run("a", 1, find("x"), pay(5)), run("a", 0, find("x"), *closing))
    assert row["blame"]["index"] == index
    assert row["blame"]["reason"].startswith('It left out pay({"sum": 5})')


def test_a_trial_that_only_talks_left_out_the_calls():
    _, row = credit(run("a", 1, pay(5)), run("a", 0, "no way"))
    assert row["blame"]["reason"].startswith("It left out pay(")


def test_a_call_that_some_success_did_without_is_no_omission():
    *_, row = credit(
        run("a", 1, find("x"), pay(5)), run("a", 1, pay(5)), run("a", 0, pay(5), "Hm.")
    )
    assert row["blame"] is None and row["flags"] == [SAME_CALLS]
    assert row["beside"]["pairs"] == [[0, 0], [1, None]]


@pytest.mark.parametrize(
    ("steps", "index", "reason"),
    [
        ([find("x"), pay(5), pay(5)], 2, 'made pay({"sum": 5}) so often.'),
        ([find("x"), (*pay(5), "Error: no funds")], 1, 'had pay({"sum": 5}) fail.'),
        ([pay(5), find("x")], 0, "parted here from the nearest successful trial's."),
    ],
)
def test_repeats_refusals_and_order_count(steps, index, reason):
    _, row = credit(run("a", 1, find("x"), pay(5)), run("a", 0, *steps))
    assert row["blame"]["index"] == index and row["blame"]["reason"].endswith(reason)


def test_without_tools_the_commands_are_compared():
    _, row = credit(
        run("a", 1, "go to desk 1", "Thought: it is here.\nAction: take pen 1"),
        run("a", 0, "Hm. <action>go to  desk 1</action>", "take mug 1", "take pen 1"),
    )
    assert row["blame"]["reason"] == "No successful trial made take mug 1."
    assert row["beside"]["pairs"] == [[0, 0], [1, None], [2, 1]]


@pytest.mark.parametrize(
    ("action", "texts"),
    [
        ('I pay (now).\npay({"b":2.0,  "a": 1.5})', ['pay({"a": 1.5, "b": 2})']),
        ("sh(ls\n  -l (x))\nsh(pwd)", ["sh(ls -l (x))", "sh(pwd)"]),
        ("<think>Hm.</think><search> Tarn </search>", ["search(Tarn)"]),
        ("First look.\n```bash\ncat a\n```\nThen act.", ["cat a"]),
    ],
)
def test_calls_are_read_without_their_thoughts_or_layout(action, texts):
    turn = Turn(agent="assistant", action=action, calls=True)
    read = trial_of(Episode(kind="chat", turns=(turn,)), has_tools=True)
    assert [call.text for call in read.calls] == texts


def test_calls_that_differ_only_after_what_is_shown_differ():
    assert trial(find("x" * 200 + "a")).calls != trial(find("x" * 200 + "b")).calls


def test_an_equal_call_outweighs_the_same_tool():
    own, other = (
        trial(find("a"), find("b"), pay(1)),
        trial(pay(1), find("c"), find("d")),
    )
    assert align(own, other) == [(0, None), (1, None), (2, 0), (None, 1), (None, 2)]


def guesses(count):
    """Tasks in which the trial that guesses fails, and the other succeeds."""
    return [
        record
        for task in range(count)
        for record in (run(task, 0, find("x"), ("guess", {})), run(task, 1, find("x")))
    ]


def test_a_tool_of_hard_tasks_is_no_suspect():
    hard = [run("hard", x, find("x"), ("dig", {})) for x in (0,) * 9 + (1,)]
    easy = [run("easy", x, find("x")) for x in (0,) + (1,) * 9]
    [found] = suspects(read_episodes(hard + easy + guesses(4)))
    assert found[:7] == ("guess", 4, 4, 4, 0, 4, 1)
    # Each task adds 1/2 to the surplus of failures, and 1/4 to its variance.
    assert found.p_value == pytest.approx(scipy.stats.norm.sf(2 - 0.5))
    assert not found.is_clear


def test_suspects_are_ranked_and_tasks_are_weighted():
    small = [run("a", 0, pay(1)), run("a", 1, find("x"))]
    large = [run("b", x, pay(1)) for x in (0, 1)] + [run("b", 1, find("x"))] * 2
    ranked = suspects(read_episodes(small + large))
    # The differences are 1 and 1/2, with weights of 1/2 and 1.
    assert [x.action for x in ranked] == ["pay", "find"]
    assert [x.excess for x in ranked] == pytest.approx([2 / 3, -2 / 3])


def test_suspects_need_a_scale():
    with pytest.raises(InputError, match="max_reward"):
        suspects(read_episodes([run("a", 7, pay(1))]))


@pytest.mark.parametrize(("tasks", "index"), [(4, None), (8, 1)])
def test_a_trial_without_a_success_is_blamed_only_on_clear_evidence(tasks, index):
    row = credit(run("alone", 0, find("y"), ("guess", {}), "Bye."), *guesses(tasks))[0]
    assert row["flags"] == [NO_SUCCESS] and "beside" not in row
    assert row.get("blame", {}).get("index") == index
    assert bool(row["turns"]) == (index is not None)


def test_stored_verdicts_follow_logs_that_have_grown(tmp_path):
    records, output = [run("a", 0, find("x"), pay(7))], tmp_path / "credit.jsonl"
    assert credit(*records, output=output)[0]["flags"] == [NO_SUCCESS]
    records.append(run("a", 1, find("x"), pay(5)))
    assert credit(*records, output=output)[0]["blame"]["index"] == 1
    records.append(run("a", 1, find("x"), pay(7)))
    assert credit(*records, output=output)[0]["flags"] == [SAME_CALLS]


def test_tau_benchs_truth_is_an_accepted_write_that_is_not_required():
    steps = [find("x"), ("book_it", {"n": 9}, "Error: full")]
    steps += [("book_it", {"n": n}) for n in (1, 2, 1)]
    required = [("book_it", {"n": 1}), ("cancel_it", {}), find("y")]
    record = run(0, 0, *steps)
    [episode] = read_episodes([record])
    actions = [{"name": name, "kwargs": given} for name, given in required]
    record = {"traj": record["messages"], "info": {"task": {"actions": actions}}}
    wrong, missing = _trials.truth(record, episode)
    assert np.flatnonzero(wrong).tolist() == [3, 4] and missing == {"cancel_it"}


def test_the_tau_bench_benchmark_counts_each_failure_once():
    source = data_folder() / "tau_bench/gpt-4o-airline.json.gz"
    records = [x for _, x in _trials.read_records(source) if x["task_id"] in (0, 6)]
    figures = _trials.compare(records)
    groups = figures["with_success"], figures["without_success"]
    failed = sum(x["reward"] < 1 for x in records)
    assert sum(x["failed"].total() for x in groups) == failed
    assert figures["successes"] == {"runs": 8 - failed, "faulted_by_the_truth": 0}
    assert [x["blamed"] for x in groups] == [groups[0]["failed"].total(), 0]


def corridor():
    """Each step wins with chance 1/4, and is fatal with chance 1/8."""
    start, lost = Situation("start"), Situation("lost", "take mug 1 from desk 1")
    moves = {
        "go to desk 1": Move(5 / 8, "A desk.", start),
        "take pen 1 from desk 1": Move(1 / 4, "You win.", None),
        lost.slip: Move(1 / 8, "A mug.", lost),
    }
    wandering = {"go to bed 1": Move(1, "A bed.", lost)}
    return Household("Take a pen.", start, {start: moves, lost: wandering})


def test_the_households_curve_is_exact_and_replays_keep_the_history():
    house, rng = corridor(), np.random.default_rng(0)
    actions = ["go to desk 1", "take mug 1 from desk 1"]
    assert house.curve(actions) == pytest.approx([2 / 3, 2 / 3, 0], abs=1e-4)
    for kept, chance in ((actions[:1], 2 / 3), (actions, 0)):
        wins = [house.play(rng, kept)[1] for _ in range(200)]
        assert np.mean(wins) == pytest.approx(chance, abs=0.1)


def test_the_planted_benchmark_finds_a_plain_plant(monkeypatch):
    monkeypatch.setattr(_planted, "BUDGETS", (64,))
    monkeypatch.setattr(_planted, "RUNS", 3)
    figures = _planted.compare([corridor()])
    assert figures["plant"]["is_largest_fall"].mean == 1
    assert figures["rules"]["last take or put"].mean == 1
    found = figures["budgets"][64]["replay"]
    assert found["found"].mean == 1 and 0 < found["replays"].mean <= 64


@pytest.mark.slow
def test_a_real_game_is_explored_whole(tmp_path):
    if not any(importlib.metadata.distributions(name="alfworld")):
        pytest.skip("alfworld is not installed")
    archive = data_folder() / "alfworld/games.tar.xz"
    [house] = _planted.households(archive, 1, tmp_path / "alfworld.jsonl")
    for moves in house.moves.values():
        assert sum(x.chance for x in moves.values()) == pytest.approx(1)
        assert not any("Nothing happens" in x.observation for x in moves.values())
    assert 0 < house.curve([])[0] < 1 and any(x.slip for x in house.moves)


def test_a_relay_of_output_is_never_blamed():
    def team(reward, *said):
        speakers = {"exitcode": "Computer_terminal"}
        messages = [
            {"role": "assistant", "name": speakers.get(x[:8], "coder"), "content": x}
            for x in said
        ]
        return {"task_id": "a", "reward": reward, "messages": messages}

    _, printed, stopped = credit(
        team(1, "build", "exitcode: 0 at noon", "ship", "exitcode: 0"),
        team(0, "build", "exitcode: 0 at night", "wipe", "exitcode: 0"),
        team(0, "build", "exitcode: 0 at dawn"),
    )
    assert [x["credit"] < 0 for x in printed["turns"]] == [False, False, True, False]
    assert stopped["blame"]["agent"] == "coder"
