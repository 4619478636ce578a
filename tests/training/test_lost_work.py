"""Signals, full disks, users' own files, and folders in a bucket."""

import dataclasses
import json
import os
import re
import shutil
import signal
import types

import fsspec
import jax
import pytest
from etils import epath
from fsspec.implementations.local import LocalFileSystem

from credax.cli import main
from credax.training import load_run, train
from credax.training._storage._checkpoints import Checkpoints
from credax.training._train import _Training
from credax.training._update._optimizer import Optimizer
from credax.training._update._trainer import Trainer
from tests.support import SMALL_RUN, small_config
from tests.training.test_defaults import text_config

pytestmark = pytest.mark.slow

COLD = {"method": "grpo", "warm_start": {"steps": 0}, "checkpoint_every": 99}
CONFIG = small_config(**COLD)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(CONFIG, tmp_path_factory.mktemp("whole"), quiet=True)


@pytest.fixture
def command(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        f"def get_config():\n    return {SMALL_RUN | COLD!r}\n"
    )
    return ["train", f"--config={file}", f"--workdir={tmp_path / 'run'}"]


def on_call(monkeypatch, owner, name, number, act):
    original, calls = getattr(owner, name), []

    def wrapped(*arguments, **named):
        calls.append(1)
        if len(calls) == number:
            act()
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, wrapped)


@pytest.fixture
def sending():
    """A shell starts its background jobs deaf to Ctrl-C."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda number: lambda: os.kill(os.getpid(), number)
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_signal_saves_the_last_finished_update(
    number, status, command, whole, sending, tmp_path, monkeypatch, capsys
):
    on_call(monkeypatch, Trainer, "gather", 4, sending(number))
    with pytest.raises(SystemExit, match=str(status)):
        main(command)
    assert "step 3 is checkpointed" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert load_run(tmp_path / "run").step == 3
    assert train(CONFIG, tmp_path / "run", quiet=True).metrics == whole.metrics


def test_a_signal_waits_while_the_weights_are_half_changed(
    tiny_checkpoint, sending, tmp_path, monkeypatch
):
    config = text_config(tiny_checkpoint, steps=3)
    expected = train(config, tmp_path / "whole", quiet=True).metrics
    on_call(monkeypatch, Optimizer, "descend", 2, sending(signal.SIGTERM))
    with pytest.raises(SystemExit):
        train(config, tmp_path / "run", quiet=True)
    assert load_run(tmp_path / "run").step == 2
    assert train(config, tmp_path / "run", quiet=True).metrics == expected


def test_the_clock_checkpoints_too(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(
        Checkpoints, "begin_save", lambda _, step, *rest: saved.append(step)
    )
    train(dataclasses.replace(CONFIG, checkpoint_minutes=0), tmp_path, quiet=True)
    assert saved == [0, 1, 2, 3, 4]


def test_a_full_disk_is_one_line(command, monkeypatch, capsys):
    full = types.SimpleNamespace(free=10)
    on_call(
        monkeypatch,
        _Training,
        "update",
        1,
        lambda: monkeypatch.setattr(shutil, "disk_usage", lambda _: full),
    )
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "make room on the disk" in capsys.readouterr().err.splitlines()[-1]


def test_running_out_of_memory_is_one_line_and_loses_no_update(
    command, tmp_path, monkeypatch, capsys
):
    on_call(monkeypatch, Trainer, "gather", 2, lambda: jax.numpy.ones(2**46).sum())
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "credax: out of memory" in capsys.readouterr().err.splitlines()[-1]
    assert load_run(tmp_path / "run").step == 1


def test_a_users_own_files_stay(command, tmp_path, capsys):
    (folder := tmp_path / "run").mkdir()
    for name in ("run.json", "summary.png"):
        (folder / name).write_text(json.dumps({"mine": 1}))
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "holds a run.json that a run would replace" in capsys.readouterr().err
    (folder / "run.json").unlink()
    main(command)
    main(command)
    assert sorted(x.name for x in folder.glob("*.png")) == [
        "summary-2.png",
        "summary.png",
    ]
    assert "mine" in (folder / "summary.png").read_text()


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Serves gs:// from a folder, and like a bucket cannot append or rename folders."""

    class Bucket(LocalFileSystem):
        protocol = ("gcs", "gs")

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs://", f"{tmp_path}/cloud/").rstrip("/")

        def _open(self, path, mode="rb", **options):
            assert not set(mode) & set("a+")
            return super()._open(path, mode, **options)

        def mv(self, source, target, **options):
            assert self.isfile(source)
            super().mv(source, target, **options)

    served = fsspec.filesystem
    monkeypatch.setattr(
        fsspec, "filesystem", lambda x, **_: Bucket() if x == "gcs" else served(x)
    )
    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.chdir(tmp_path)
    forget = epath.backend.fsspec_backend._get_filesystem.cache_clear
    forget()
    yield tmp_path / "cloud" / "bucket" / "run"
    forget()


def test_a_run_in_a_bucket_resumes_and_loads(bucket, command, whole, tmp_path):
    main([*command, "--workdir=gs://bucket/run", "--config.steps=2"])
    assert (bucket / "summary.png").exists()
    (bucket / "checkpoints" / "3" / "state").mkdir(parents=True)  # Cut off by a kill.
    assert train(CONFIG, "gs://bucket/run", quiet=True).metrics == whole.metrics
    best = max((row.get("eval/success", -1), row["step"]) for row in whole.metrics)[0]
    run = load_run("gs://bucket/run", checkpoint="best")
    assert run.metrics[-1]["eval/success"] == best
    assert {int(x.name) for x in (bucket / "checkpoints").iterdir()} == {run.step, 4}
    assert (
        load_run("gs://bucket/run").metrics == load_run(bucket).metrics == whole.metrics
    )
    assert not list(tmp_path.glob("gs*"))


def test_a_bucket_has_each_checkpoint_before_the_next_update(bucket):
    config, sent = dataclasses.replace(CONFIG, checkpoint_every=1, steps=2), []

    def look(row):
        sent.append((bucket / "checkpoints" / str(row["step"])).exists())

    train(config, "gs://bucket/run", quiet=True, callback=look)
    assert sent == [True] * 3


def test_only_the_checkpoint_that_is_used_is_downloaded(bucket, monkeypatch):
    config = dataclasses.replace(CONFIG, checkpoint_every=1, keep_checkpoints=3)
    train(dataclasses.replace(config, steps=3), "gs://bucket/run", quiet=True)
    read, opened = set(), LocalFileSystem._open

    def noting(self, path, mode="rb", **options):
        read.update(re.findall(r"checkpoints/(\d+)/", str(path)) * (mode == "rb"))
        return opened(self, path, mode, **options)

    monkeypatch.setattr(LocalFileSystem, "_open", noting)
    train(config, "gs://bucket/run", quiet=True)
    assert read == {"3"}
    assert load_run("gs://bucket/run", checkpoint=2).step == 2
    assert read == {"2", "3"}


def test_a_newer_run_takes_a_bucket_over(bucket, monkeypatch):
    on_call(
        monkeypatch, Trainer, "gather", 2, lambda: (bucket / ".lock").write_text("x")
    )
    with pytest.raises(ValueError, match="another run has taken gs://bucket/run over"):
        train(CONFIG, "gs://bucket/run", quiet=True)
    assert load_run(bucket).step == 0


def test_an_address_that_cannot_be_served_is_refused(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot be at ftp://"):
        train(CONFIG, "ftp://host/run")
    with pytest.raises(ValueError, match="must be a path on this machine"):
        whole.export("gs://bucket/model")
    assert not list(tmp_path.iterdir())
