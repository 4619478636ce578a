"""A work folder in a bucket, which cannot append to a file, rename a folder or lock."""

import contextlib
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from etils import epath

from credax._core.checks import InputError
from credax._core.environment import scheme_of

_SCHEMES = ("gs", "s3")
_COMPLETE = "commit_success.txt"  # Orbax's mark of a whole checkpoint.
_PAUSES = (1, 10, 60)  # Seconds before each further attempt at an upload.


class _Unreachable(InputError):
    pass


def remote_path(name: str | os.PathLike[str]) -> Any:
    """An `epath.Path` that can be reached; None for a path on this machine."""
    if not (scheme := scheme_of(name)):
        return None
    if scheme not in _SCHEMES:
        raise InputError(
            f"a work folder cannot be at {scheme}://; give a path, gs:// or s3://"
        )
    path = epath.Path(f"{scheme}://{os.fspath(name).partition(':')[2].lstrip('/')}")
    with _reaching(path):
        path.exists()
    return path


class Mirror:
    """A copy in the cache, which the run works in and pushes at each checkpoint.

    A stored checkpoint is an empty folder here, until it is fetched.
    The newest writer owns the folder, as a job that was restarted should. An older one
    that still runs is stopped at its next push.
    """

    def __init__(self, remote: Any, cache: Path):
        self._remote, self._owner = remote, uuid.uuid4().hex
        self._pushed: set[Path] = set()
        cache.mkdir(parents=True, exist_ok=True)
        self.local = Path(tempfile.mkdtemp(prefix="workdir-", dir=cache))

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undone, _reaching(self._remote):
            undone.push(self)
            whole = [x for x in _steps(self._remote) if (x / _COMPLETE).exists()]
            for step in whole:
                (self.local / "checkpoints" / step.name).mkdir(parents=True)
            if whole:
                _copy(self._remote / "metrics.jsonl", self.local / "metrics.jsonl")
            undone.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.local, ignore_errors=True)

    def fetch(self, step: int) -> None:
        name = f"checkpoints/{step}"
        with _reaching(self._remote):
            _copy(self._remote / name, self.local / name)

    def claim(self) -> None:
        with _reaching(self._remote):
            self._remote.mkdir(parents=True, exist_ok=True)
            (self._remote / ".lock").write_text(self._owner)

    def push(self) -> None:
        for pause in _PAUSES:
            with contextlib.suppress(_Unreachable):
                return self._push()
            time.sleep(pause)
        return self._push()

    def _push(self) -> None:
        """The log goes first and the mark last, so a kill leaves a run that resumes."""
        with _reaching(self._remote):
            if (self._remote / ".lock").read_text() != self._owner:
                raise InputError(f"another run has taken {self._remote} over")
            for name in ("metrics.jsonl", "tensorboard"):
                _copy(self.local / name, self._remote / name)
            for group in sorted((self.local / "episodes").glob("*.jsonl")):
                if group not in self._pushed:
                    _copy(group, self._remote / "episodes" / group.name)
                    self._pushed.add(group)
            for step in _steps(self.local):
                target = self._remote / "checkpoints" / step.name
                if any(step.iterdir()) and not (target / _COMPLETE).exists():
                    for part in step.iterdir():
                        if part.name != _COMPLETE:
                            _copy(part, target / part.name)
                    (target / _COMPLETE).write_text("")
            kept = {step.name for step in _steps(self.local)}
            for other in _steps(self._remote):
                if other.name not in kept:
                    other.rmtree()


def _steps(folder: Any) -> list[Any]:
    checkpoints = folder / "checkpoints"
    found = checkpoints.iterdir() if checkpoints.exists() else ()
    return sorted((x for x in found if x.name.isdecimal()), key=lambda x: int(x.name))


def _copy(source: Any, target: Any) -> None:
    if source.is_dir():
        for inner in source.iterdir():
            _copy(inner, target / inner.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


@contextlib.contextmanager
def _reaching(path: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        extra = scheme_of(path)
        raise InputError(f'{path} needs pip install "credax[{extra}]"') from error
    except Exception as error:  # Each provider's client has errors of its own.
        raise _Unreachable(f"cannot use {path}: {error!r:.200}") from error
