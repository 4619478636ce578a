"""Several devices, and several processes. Both need a JAX that starts afresh."""

import contextlib
import dataclasses
import inspect
import json
import os
import socket
import subprocess
import sys
import time

import chex
import jax
import pytest

from credax.cli import main
from credax.training import load_run
from tests.support import QA_OPTIONS, ROOT, SMALL_RUN, completion, stand_in
from tests.tasks.env.support import MOVES, Corridor, Typed, env_config


@pytest.mark.slow
def test_on_eight_simulated_devices(tmp_path):
    command = [sys.executable, "-m", "pytest", "tests/training/eight_devices.py"]
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    command.append(f"--basetemp={tmp_path}")
    assert subprocess.run(command, cwd=ROOT, env=os.environ | devices).returncode == 0


ONCE = """
import sys, absl.flags, jax, pytest
from credax._core.processes import on_first
from credax.cli import _flags
from credax.training import MeshConfig
from credax.training._mesh import on_mesh

_flags.define_process_flags(flags := absl.flags.FlagValues())
flags(sys.argv)
_flags.join_processes(flags)
with on_mesh(MeshConfig(data=0)):
    assert on_first(lambda: ["x" * 999, jax.process_index()]) == ["x" * 999, 0]
    with pytest.raises(RuntimeError if jax.process_index() else KeyError, match="key"):
        on_first(lambda: {}["key"])
"""


NOTED = """
import os
from pathlib import Path

class Noted(Typed):
    def reset(self, seed):
        with Path(__file__).with_name(f"{os.getpid()}.resets").open("a") as file:
            print(seed, file=file)
        return super().reset(seed)
"""


def without_tokens(row):
    """Two processes each read a start that their episodes share."""
    return {name: x for name, x in row.items() if not name.startswith("tokens/")}


def write_config(folder, config):
    (folder / "config.py").write_text(f"def get_config():\n    return {config!r}\n")
    return ["train", f"--config={folder}/config.py", f"--cache_dir={folder}/cache"]


def on_two(train):
    return ["-m", "credax", *train, "--config.mesh.fsdp=2"]


@contextlib.contextmanager
def two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, *arguments, f"--coordinator={address}", "--processes=2"]
    loopback = {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": address}
    # With the cache, two processes hang on resuming under JAX 0.12.1.
    loopback["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    pair = [
        subprocess.Popen([*command, f"--process={n}"], env=os.environ | loopback)
        for n in range(2)
    ]
    try:
        yield pair
    finally:
        for process in pair:
            process.kill()
            process.wait()


def finish(*arguments):
    with two_processes(*arguments) as pair:
        return [process.wait(timeout=900) for process in pair]


def rows(workdir):
    return list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()))


@pytest.mark.slow
def test_every_process_gets_the_first_ones_result_or_error():
    assert finish("-c", ONCE) == [0, 0]


@pytest.mark.slow
def test_two_processes_resume_after_a_kill_and_log_each_step_once(tmp_path):
    config = SMALL_RUN | {"steps": 12, "method": "grpo"}
    config["warm_start"] = {"steps": 40, "batch_size": 16}
    train, killed = on_two(write_config(tmp_path, config)), tmp_path / "killed"
    with two_processes(*train, f"--workdir={killed}") as (first, second):
        while not any(killed.glob("checkpoints/4*")):
            assert first.poll() is None, "the run ended before it could be killed"
            time.sleep(0.002)
        second.kill()
        assert first.wait(timeout=600)
    assert len(rows(killed)) < 13

    assert finish(*train, f"--workdir={killed}") == [0, 0]
    assert finish(*train, f"--workdir={tmp_path}/straight") == [0, 0]
    assert [row["step"] for row in rows(killed)] == list(range(13))
    assert rows(killed) == rows(tmp_path / "straight")
    assert any(row["train/grad_norm"] > 0.01 for row in rows(killed)[1:])
    policies = [load_run(folder).policy for folder in (killed, tmp_path / "straight")]
    chex.assert_trees_all_equal(*map(jax.tree.leaves, policies))


@pytest.mark.slow
def test_a_signal_to_one_process_has_both_save_and_stop(tmp_path):
    config = SMALL_RUN | {"steps": 10**6, "checkpoint_every": 10**6, "method": "grpo"}
    train = on_two(write_config(tmp_path, config | {"warm_start": {"steps": 0}}))
    log = tmp_path / "run" / "metrics.jsonl"
    with two_processes(*train, f"--workdir={log.parent}") as pair:
        while not (log.exists() and log.read_text().count("\n") > 3):
            assert pair[0].poll() is None, "the run ended before the signal"
            time.sleep(0.05)
        pair[1].terminate()
        assert [process.wait(timeout=600) for process in pair] == [143, 143]
    assert load_run(log.parent).step == rows(log.parent)[-1]["step"] >= 3


@pytest.mark.slow
def test_two_processes_on_text_ask_a_judge_once_and_agree_with_one(
    tmp_path, tiny_checkpoint
):
    config = {
        "task": "qa",
        "task_options": QA_OPTIONS | {"max_action_tokens": 28, "passage_tokens": 16},
        "method": "mt_grpo",
        "method_options": {"label": "useful"},
        "judge": "openai",
        "model": {"pretrained": tiny_checkpoint, "lora_rank": 2},
        "loss": {"entropy_weight": 0.1},
        "warm_start": {"steps": 0},
        "eval": {"episodes": 2},
    } | {"steps": 1, "batch_size": 1, "group_size": 2}
    train, asked = write_config(tmp_path, config), {}
    for name in ("one", "two"):
        with stand_in(lambda body: completion("yes")) as server:
            options = {"model": "m", "url": server.url, "cache_dir": tmp_path / name}
            flags = [f"--config.judge_options.{k}={x}" for k, x in options.items()]
            flags.append(f"--workdir={tmp_path / name}/run")
            if name == "one":
                main([*train, *flags])
            else:
                assert finish(*on_two(train), *flags) == [0, 0]
        asked[name] = sorted(map(json.dumps, server.requests))
    assert asked["two"] == asked["one"]
    alone, together = (rows(tmp_path / name / "run")[1] for name in ("one", "two"))
    assert alone["judge/asked"] and alone["train/grad_norm"]
    assert without_tokens(together) == pytest.approx(
        without_tokens(alone), rel=1e-3, abs=1e-5
    )


@pytest.mark.slow
def test_each_process_steps_its_own_episodes_and_two_agree_with_one(
    tmp_path, tiny_checkpoint
):
    classes = "".join(map(inspect.getsource, (Corridor, Typed)))
    (tmp_path / "noted.py").write_text(f"MOVES = {MOVES}\n{classes}{NOTED}")
    config = dataclasses.asdict(
        env_config(tiny_checkpoint, method="lookahead", steps=1)
    )
    config["task_options"] |= {"make": f"{tmp_path}/noted.py:Noted", "history": False}
    config |= {"micro_batch_size": 2}
    train = write_config(tmp_path, config)
    main([*train, f"--workdir={tmp_path}/one"])
    [first] = tmp_path.glob("*.resets")
    resets = first.read_text().split()
    first.unlink()
    assert finish("-m", "credax", *train, f"--workdir={tmp_path}/two") == [0, 0]
    own = [set(path.read_text().split()) - {"0"} for path in tmp_path.glob("*.resets")]
    assert len(own) == 2 and own[0] | own[1] == set(resets) - {"0"}
    assert len(own[0] & own[1]) <= 2 < min(map(len, own))  # Two checks reset in each.
    alone, together = (rows(tmp_path / name)[1] for name in ("one", "two"))
    assert alone["train/grad_norm"] and "eval/success/far" in together
    assert without_tokens(together) == pytest.approx(
        without_tokens(alone), rel=1e-3, abs=1e-5
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.mesh.fsdp=4096"], "mesh.data * mesh.fsdp is 4096, but JAX has"),
        (["--config.mesh.fsdp=0"], "mesh.fsdp must be at least 1"),
        (["--processes=2"], "--coordinator, --processes and --process go together"),
        (["--coordinator=a", "--processes=2", "--process=0"], "is HOST:PORT"),
        (["--coordinator=127.0.0.1:1", "--processes=2", "--process=2"], "at most 1"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(flags, message, capsys):
    with pytest.raises(SystemExit):
        main(["train", *flags])
    assert message in capsys.readouterr().err
