"""Orbax checkpoints of named arrays, with a format version."""

from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import orbax.checkpoint as ocp

from credax._devices import release_memory
from credax._options import InputError

FORMAT_VERSION = 1

T = TypeVar("T")


def check_format(version: Any, source: Path) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, but this credax reads version "
            f"{FORMAT_VERSION}; upgrade credax"
        )


class Checkpoints:
    """The latest checkpoint in a folder. One appears whole or not at all."""

    def __init__(self, folder: Path, *, read_only: bool = False):
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            enable_async_checkpointing=False,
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

    def save(self, step: int, state: Any) -> None:
        items = ocp.args.Composite(
            state=ocp.args.PyTreeSave(_by_name(state)),
            format=ocp.args.JsonSave({"version": FORMAT_VERSION}),
        )
        release_memory()
        self._manager.save(step, args=items, force=True)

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
    """For `restore`, so that a state is not held twice while it is read."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )


def part_of(state: Any, like: T) -> T:
    """What `restore` would give, had `state` been saved."""
    arrays = _by_name(state)
    leaves = [arrays[name] for name in _by_name(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _by_name(state: Any) -> dict[str, jax.Array]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
