"""The devices that a run is spread over."""

import contextlib
import math

import jax
from jax.sharding import AxisType

from credax._core.checks import InputError
from credax._core.devices import AXES
from credax.training._config import Config, MeshConfig


def mesh_shape(config: MeshConfig) -> tuple[int, int]:
    available = jax.device_count()
    data = config.data or max(available // config.fsdp, 1)
    size = data * config.fsdp
    if size > available or (size < available and jax.process_count() > 1):
        raise InputError(
            f"mesh.data * mesh.fsdp is {size}, but JAX has {available} devices; "
            "mesh.data=0 takes all that mesh.fsdp leaves"
        )
    return data, config.fsdp


def check_mesh(config: Config) -> None:
    size = math.prod(mesh_shape(config.mesh))
    if (episodes := config.batch_size * config.group_size) % size:
        raise InputError(
            f"the mesh's {size} devices must divide batch_size * group_size "
            f"({episodes})"
        )


def on_mesh(config: MeshConfig) -> contextlib.AbstractContextManager[None]:
    """Within this, arrays are laid out as `credax._core.devices` says."""
    if (shape := mesh_shape(config)) == (1, 1):
        return contextlib.nullcontext()
    return jax.set_mesh(jax.make_mesh(shape, AXES, (AxisType.Auto,) * len(AXES)))
