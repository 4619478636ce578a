"""Parts of the mesh that work alone, each with all the weights and its own thread."""

import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from credax._core.devices import AXES, device_count, replicated, weight_layout

T = TypeVar("T")


class Replica(NamedTuple):
    """Some of this process's devices. With none, it is wherever the caller is."""

    devices: tuple[jax.Device, ...] = ()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if not self.devices:
            yield
            return
        mesh = self._mesh if len(self.devices) > 1 else None
        with jax.set_mesh(mesh), jax.default_device(self.devices[0]):
            yield

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array([self.devices]), AXES)


def local_replicas(*, sharded: bool = False) -> list[Replica]:
    """One for each local device of the mesh; or if `sharded`, one of them all."""
    if device_count() == 1:
        return [Replica()]
    devices = tuple(jax.sharding.get_mesh().local_devices)
    return [Replica(devices)] if sharded else [Replica((device,)) for device in devices]


def copies(replicas: Sequence[Replica], tree: T) -> list[T]:
    """Gives each replica the tree. All processes must call this together."""

    def of_array(array: jax.Array) -> list[jax.Array]:
        held = {
            shard.device: shard.data for shard in replicated(array).addressable_shards
        }
        return [place(replica, held[replica.devices[0]]) for replica in replicas]

    def place(replica: Replica, array: jax.Array) -> jax.Array:
        if len(replica.devices) == 1:
            return array
        with replica.entered():
            layout = NamedSharding(replica._mesh, weight_layout(array.shape))
            return jax.device_put(array, layout)

    if not replicas[0].devices:
        return [tree]
    leaves, structure = jax.tree.flatten(tree)
    by_replica = zip(*map(of_array, leaves), strict=True)
    return [jax.tree.unflatten(structure, own) for own in by_replica]


def on_each(replicas: Sequence[Replica], work: Callable[[int], T]) -> list[T]:
    """Calls `work` with each replica's number, all at once."""

    def run(number: int) -> T:
        with replicas[number].entered():
            return work(number)

    if len(replicas) == 1:
        return [run(0)]
    with concurrent.futures.ThreadPoolExecutor(len(replicas)) as pool:
        numbers = range(len(replicas))
        started = [pool.submit(contextvars.copy_context().run, run, n) for n in numbers]
        return [future.result() for future in started]


def summed(parts: Sequence[jax.Array]) -> jax.Array:
    """Sums over all the mesh's devices, given the array on each local one."""
    if device_count() == 1:
        return parts[0]
    layout = NamedSharding(jax.sharding.get_mesh(), PartitionSpec(AXES))
    shape = device_count() * len(parts[0]), *parts[0].shape[1:]
    return _sum(jax.make_array_from_single_device_arrays(shape, layout, [*parts]))


@jax.jit
def _sum(joined: jax.Array) -> jax.Array:
    return replicated(joined.reshape(device_count(), -1, *joined.shape[1:]).sum(0))
