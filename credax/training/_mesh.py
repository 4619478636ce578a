"""The devices that a run is spread over."""

import contextlib
import math

import jax
from jax.sharding import AxisType

from credax._core.checks import InputError
from credax._core.devices import AXES, available_devices, on_accelerator
from credax.training._config import AUTO, Config, MeshConfig


def mesh_shape(config: MeshConfig) -> tuple[int, int]:
    """What is still `auto` counts as the least that all processes can share."""
    available = available_devices()
    fsdp = 1 if config.fsdp == AUTO else int(config.fsdp)
    data = int(jax.process_count() == 1) if config.data == AUTO else int(config.data)
    size = (data := data or max(available // fsdp, 1)) * fsdp
    if size > available or (size < available and jax.process_count() > 1):
        raise InputError(
            f"mesh.data * mesh.fsdp is {size}, but JAX has {available} devices; "
            "mesh.data=0 takes all that mesh.fsdp leaves"
        )
    return data, fsdp


def possible_meshes(config: Config) -> list[MeshConfig]:
    """What `auto` may stand for: the most devices first, then the least sharding."""
    given, available = config.mesh, available_devices()
    if not (on_accelerator() and AUTO in (given.data, given.fsdp)):
        data, fsdp = mesh_shape(given)
        return [MeshConfig(data=data, fsdp=fsdp)]
    episodes = config.batch_size * config.group_size
    least = available if jax.process_count() > 1 or given.data == 0 else 1
    meshes = [
        MeshConfig(data=size // fsdp, fsdp=fsdp)
        for size in range(available, least - 1, -1)
        for fsdp in range(1, size + 1)
        if episodes % size == size % fsdp == 0
        if given.data in (AUTO, 0, size // fsdp) and given.fsdp in (AUTO, fsdp)
    ]
    return meshes or [given]


def kept_mesh(given: MeshConfig, stored: MeshConfig | None) -> dict[str, MeshConfig]:
    """Keeps a stored run's mesh, if the config names none and the devices allow."""
    if stored and given == MeshConfig():
        with contextlib.suppress(InputError):
            mesh_shape(stored)
            return {"mesh": stored}
    return {}


def check_mesh(config: Config) -> None:
    size = math.prod(mesh_shape(config.mesh))
    if (episodes := config.batch_size * config.group_size) % size:
        raise InputError(
            f"the mesh's {size} devices must divide batch_size * group_size "
            f"({episodes})"
        )


def on_mesh(config: MeshConfig) -> contextlib.AbstractContextManager[None]:
    """Makes the config's mesh the current one, within the block."""
    if (shape := mesh_shape(config)) == (1, 1):
        return contextlib.nullcontext()
    return jax.set_mesh(jax.make_mesh(shape, AXES, (AxisType.Auto,) * len(AXES)))
