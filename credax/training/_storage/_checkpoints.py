"""Orbax checkpoints of named arrays, with a format version."""

import contextlib
import logging
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import orbax.checkpoint as ocp

from credax._core.checks import InputError
from credax._core.devices import release_memory
from credax._core.processes import on_first

FORMAT_VERSION = 1

T = TypeVar("T")


def check_format(version: Any, source: object, latest: int = FORMAT_VERSION) -> None:
    if version not in range(1, latest + 1):
        raise InputError(
            f"{source} has format version {version}, but this credax reads up to "
            f"version {latest}; upgrade credax"
        )


class Checkpoints:
    """The checkpoints in a folder. One appears whole or not at all."""

    def __init__(self, folder: Path, *, read_only: bool = False):
        self._folder = folder
        self._kept: set[int] | None = None  # Once the save that is under way has ended.
        options = ocp.CheckpointManagerOptions(
            create=not read_only,
            cleanup_tmp_directories=not read_only,
        )
        # Weights hardly compress, and trying takes most of a save's time.
        handlers = {
            "state": ocp.PyTreeCheckpointHandler(use_compression=False),
            "format": ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(
            folder.absolute(), options=options, item_handlers=handlers
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def latest(self) -> int | None:
        return self._manager.latest_step()

    @property
    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def save(self, step: int, state: Any, keeping: Collection[int] = ()) -> None:
        """Saves, and then removes the other steps, except those it is `keeping`."""
        self.begin_save(step, state, keeping)
        self.finish_save()

    def begin_save(self, step: int, state: Any, keeping: Collection[int] = ()) -> None:
        """Copies the state off the devices, and writes it in the background."""
        items = ocp.args.Composite(
            state=ocp.args.PyTreeSave(_by_name(state)),
            format=ocp.args.JsonSave({"version": FORMAT_VERSION}),
        )
        on_first(self._check_room, sum(x.nbytes for x in jax.tree.leaves(state)))
        release_memory()
        with self._writing():
            self._manager.save(step, args=items, force=True)
        self._kept = {step, *keeping}

    def finish_save(self) -> bool:
        """Whether one was under way."""
        kept, self._kept = self._kept, None
        if kept is not None:
            with self._writing():
                self._manager.wait_until_finished()
            for other in sorted(set(self.steps) - kept):
                self._manager.delete(other)
        return kept is not None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with _unlogged():
                yield
        except Exception as error:  # As in `_read`.
            raise self._unwritten(str(error).partition("\n")[0][:200]) from error

    def _check_room(self, size: int) -> None:
        if (free := shutil.disk_usage(self._folder).free) < size:
            raise self._unwritten(
                f"it needs {size / 1e6:,.1f} MB, and {free / 1e6:,.1f} are free"
            )

    def _unwritten(self, reason: str) -> InputError:
        return InputError(
            f"cannot write a checkpoint in {self._folder}: {reason}; make room on the "
            "disk, and run the same command to carry on from the last checkpoint"
        )

    def restore(self, step: int, like: T) -> T:
        """Reads the arrays that `like` has, which may be only some of those stored."""
        source, wanted = self._folder / str(step), _by_name(like)
        arrays = ocp.args.PyTreeRestore(
            wanted,
            ocp.checkpoint_utils.construct_restore_args(wanted),
            partial_restore=True,
        )
        check_format(
            self._read(step, "format", ocp.args.JsonRestore()).get("version"), source
        )
        stored = self._read(step, "state", arrays)
        for name, array in wanted.items():
            if stored[name] is array or stored[name].shape != array.shape:
                raise InputError(f"{source} has no {name} of shape {array.shape}")
        leaves = [stored.pop(name) for name in wanted]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def _read(self, step: int, item: str, arguments: Any) -> Any:
        try:
            return self._manager.restore(
                step, args=ocp.args.Composite(**{item: arguments})
            )[item]
        except Exception as error:  # Orbax wraps read failures in plain `Exception`.
            reason = str(error).partition("\n")[0][:200]
            raise InputError(
                f"cannot read checkpoint {self._folder / str(step)}: {reason}"
            ) from error


def shapes_of(state: T) -> T:
    """Returns shapes for `restore`, so that a state is not held twice."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )


def part_of(state: Any, like: T) -> T:
    """What `restore` would give, had `state` been saved."""
    arrays = _by_name(state)
    leaves = [arrays[name] for name in _by_name(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Orbax logs a traceback for each of its tasks that a failure ends."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)


def _by_name(state: Any) -> dict[str, jax.Array]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
