"""The memory of the paper-size LAPO config on one GPU, by XLA's analysis.

    python -m experiments.benchmarks.device_memory [--output=FILE]

It compiles for the device that JAX finds, and allocates nothing on it.
"""

import dataclasses

import jax
import numpy as np
from absl import app, flags
from jax.sharding import Mesh

from credax._core.devices import AXES
from credax.papers._architectures import ARCHITECTURES
from experiments.benchmarks._memory import device_bytes
from experiments.benchmarks._report import report

MODEL = flags.DEFINE_string(
    "model", "Qwen/Qwen2.5-3B-Instruct", "Of `architectures.py`."
)
EPISODES = flags.DEFINE_integer("episodes", 2560, "Of an update.")
LENGTH = flags.DEFINE_integer("length", 4096, "Of a context.")
JAX_SHARE = 0.75  # Of a GPU's memory, by default.
CARDS = {"all weights": (80, 0), "LoRA": (24, 16)}  # GiB, and the rank.


def main(_: list[str]) -> None:
    device = jax.local_devices()[0]
    mesh = Mesh(np.array([[device]]), AXES)
    shape = dataclasses.replace(
        ARCHITECTURES[MODEL.value][0],
        dtype="bfloat16",
        remat=True,
        fused_attention=True,
    )
    sizes, cases = {"episodes": EPISODES.value, "length": LENGTH.value}, {}
    for name, (gib, rank) in CARDS.items():
        limit = JAX_SHARE * gib * 2**30
        with jax.set_mesh(mesh):
            needs = device_bytes(mesh, shape, memory=limit, lora_rank=rank, **sizes)
        cases[name] = {"card_gib": gib, "limit": limit} | needs
    report(
        {"jax": jax.__version__, "device": device.device_kind, **sizes, "bytes": cases}
    )


if __name__ == "__main__":
    app.run(main)
