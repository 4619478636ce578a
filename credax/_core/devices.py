"""How arrays lie on the mesh of a run. Without one, every function changes nothing.

These only constrain layouts, so no result depends on them but for rounding. XLA adds
the communication.
"""

import contextlib
import contextvars
import ctypes
import platform
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import psutil
from jax.sharding import NamedSharding, PartitionSpec

AXES = ("data", "fsdp")

T = TypeVar("T")


class Accelerators(NamedTuple):
    devices: int
    memory: int  # That JAX may use on each.


_SUPPOSED = contextvars.ContextVar[Accelerators | None]("supposed", default=None)


@contextlib.contextmanager
def supposing(machine: Accelerators) -> Iterator[None]:
    """Makes sizes and estimates apply to the given machine, within the block."""
    token = _SUPPOSED.set(machine)
    try:
        yield
    finally:
        _SUPPOSED.reset(token)


def available_devices() -> int:
    return supposed.devices if (supposed := _SUPPOSED.get()) else jax.device_count()


def device_count() -> int:
    """The size of the mesh. One that a user's own program has set is left alone."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.size if mesh.axis_names == AXES and mesh.are_all_axes_auto else 1


def shards_weights() -> bool:
    return device_count() > 1 and jax.sharding.get_abstract_mesh().shape["fsdp"] > 1


def on_accelerator() -> bool:
    return bool(_SUPPOSED.get()) or jax.default_backend() != "cpu"


def computes_in_bfloat16() -> bool:
    """Whether the device is an accelerator, and no NVIDIA GPU from before Ampere."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return on_accelerator() and not re.fullmatch(r"[0-7]\.\d", capability)


def device_bytes() -> int:
    """The memory that JAX may use on one device."""
    if supposed := _SUPPOSED.get():
        return supposed.memory
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return psutil.virtual_memory().total // device_count()


def release_memory() -> None:
    """Hands back to the system what freed arrays left in the C library's heap.

    glibc seldom reuses those holes for aligned arrays, so a CPU run would keep growing.
    """
    if not on_accelerator() and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def split_rows(tree: T, axes: int = 1) -> T:
    """Shards the first of the leading `axes` whose size the device count divides."""

    def layout(shape: tuple[int, ...]) -> PartitionSpec | None:
        for axis, size in enumerate(shape[:axes]):
            if size % device_count() == 0:
                return PartitionSpec(*[None] * axis, AXES)
        return None

    return _constrain(tree, layout)


def split_weights(tree: T) -> T:
    """Cuts each matrix along `fsdp`; other arrays are whole on every device."""
    return _constrain(tree, weight_layout)


def replicated(tree: T) -> T:
    """A copy on every device, so that each process can read it."""
    return _constrain(tree, lambda shape: PartitionSpec())


def put_weight(weight: np.ndarray) -> jax.Array:
    """Sends each device its part alone, so that none needs room for the model."""
    if device_count() == 1:
        return jax.device_put(weight)
    sharding = NamedSharding(jax.sharding.get_mesh(), weight_layout(weight.shape))
    return jax.make_array_from_callback(weight.shape, sharding, weight.__getitem__)


def weight_layout(shape: tuple[int, ...]) -> PartitionSpec:
    parts = jax.sharding.get_abstract_mesh().shape["fsdp"]
    divisible = [axis for axis, size in enumerate(shape) if size % parts == 0]
    if len(shape) < 2 or not divisible:
        return PartitionSpec()
    return PartitionSpec(*[None] * max(divisible, key=shape.__getitem__), "fsdp")


# Compiled, so that it also takes an array that was made before the mesh.
_lay_out = jax.jit(jax.lax.with_sharding_constraint, static_argnums=1)


def _constrain(tree: T, layout: Callable[[tuple[int, ...]], PartitionSpec | None]) -> T:
    def one(array: Any) -> Any:
        spec = layout(array.shape) if isinstance(array, jax.Array) else None
        return array if spec is None or _lies_so(array, spec) else _lay_out(array, spec)

    return tree if device_count() == 1 else jax.tree.map(one, tree)


def _lies_so(array: jax.Array, spec: PartitionSpec) -> bool:
    """Says whether the array has that sharding already, so needs no copy."""
    own = None if isinstance(array, jax.core.Tracer) else array.sharding
    return (
        isinstance(own, NamedSharding)
        and own.mesh.abstract_mesh == jax.sharding.get_abstract_mesh()
        and own.is_equivalent_to(own.update(spec=spec), array.ndim)
    )
