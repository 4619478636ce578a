"""H100s that XLA compiles for, on a machine without any. It needs `jax[cuda12]`."""

import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from credax._devices import AXES

_LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def h100_mesh(devices: int) -> Mesh:
    """All on the `fsdp` axis."""
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    target = (
        f'platform_name: "CUDA" gpu_device_info {{ {limits} }} '
        "runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 8 }"
    )
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=target, topology=f"1x1x{devices}"
    )
    return Mesh(np.array(topology.devices)[None], AXES)
