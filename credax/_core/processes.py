"""Work that a run does once, however many processes it has.

All processes run the same program, and each plays its share of the episodes. The first
alone calls judges and writes logs, since those need not give the same result twice.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from credax._core.checks import InputError
from credax._core.devices import device_count, replicated

T = TypeVar("T")


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(function: Callable[..., T], *arguments: Any) -> T:
    """Works like `from_first`, but converts the result's arrays to JAX's."""
    return jax.tree.map(_on_device, from_first(function, *arguments))


def from_first(function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function` off the mesh. Every process gets its result, or its error.

    Only `arguments` may hold arrays that are on the mesh.
    """
    if device_count() == 1:
        return function(*arguments)
    arguments, result, error = local_copy(arguments), None, None
    with jax.set_mesh(None):
        try:
            result = jax.device_get(function(*arguments)) if is_first() else None
        except Exception as raised:
            error = raised
        if jax.process_count() > 1:
            result, told = _broadcast((result, error and _portable(error)))
            error = error or told
    if error:
        raise error
    return cast(T, result)


def from_all(function: Callable[[], T]) -> list[T]:
    """Each process calls `function`. Every process gets all results, or an error."""
    if jax.process_count() == 1 or device_count() == 1:
        return [function()]
    result, error = None, None
    try:
        result = function()
    except Exception as raised:
        error = raised
    data = pickle.dumps((result, error and _portable(error)))
    [size] = largest(len(data))
    with jax.set_mesh(None):
        found = [
            pickle.loads(x.tobytes()) for x in process_allgather(_words(data, size))
        ]
    if error := error or next((told for _, told in found if told), None):
        raise error
    return [result for result, _ in found]


def own_share(count: int) -> range:
    """Returns this process's part of `count` things, for `from_all`."""
    is_shared = device_count() > 1
    index, parts = (jax.process_index(), jax.process_count()) if is_shared else (0, 1)
    return range(count * index // parts, count * (index + 1) // parts)


def largest(*values: int) -> list[int]:
    """Returns each value's maximum over all processes."""
    if jax.process_count() == 1:
        return list(values)
    with jax.set_mesh(None):
        return process_allgather(np.array(values, np.int32)).max(0).tolist()


def local_copy(tree: T) -> T:
    """Copies the tree to a local device, where it needs no other process."""

    def local(array: Any) -> Any:
        return array.addressable_data(0) if isinstance(array, jax.Array) else array

    return tree if device_count() == 1 else jax.tree.map(local, replicated(tree))


def _portable(error: Exception) -> Exception:
    """Returns the error, or a substitute if it cannot be pickled."""
    if isinstance(error, InputError | OSError):
        return InputError(str(error))
    return RuntimeError(f"process {jax.process_index()} raised {error!r}")


def _on_device(array: Any) -> Any:
    return jax.numpy.asarray(array) if isinstance(array, np.ndarray) else array


def _broadcast(value: T) -> T:
    data = pickle.dumps(value)
    size = int(broadcast_one_to_all(np.int32(len(data))))
    return pickle.loads(broadcast_one_to_all(_words(data, size)).tobytes())


def _words(data: bytes, size: int) -> np.ndarray:
    """Pads the bytes to a power of two, since each length compiles anew."""
    return np.frombuffer(data.ljust(4 << (size // 4).bit_length()), np.uint32)
