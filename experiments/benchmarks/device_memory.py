"""Compiles large models' updates for H100s, from shapes, and reports their memory.

    pip install ".[cuda]"
    python -m experiments.benchmarks.device_memory [--output=FILE]

It needs no GPU. The stages are the programs that an update on text runs.
"""

import dataclasses

import jax
from absl import app, flags

from experiments.architectures import ARCHITECTURES
from experiments.benchmarks._h100 import h100_mesh
from experiments.benchmarks._memory import device_bytes
from experiments.benchmarks._report import report

MODELS = flags.DEFINE_list(
    "models", "Qwen/Qwen2.5-3B-Instruct,Qwen/Qwen3-8B", "Of `architectures.py`."
)
DEVICES = flags.DEFINE_integer("devices", 8, "All on the fsdp axis.")
EPISODES = flags.DEFINE_integer("episodes", 256, "Of an update, in groups of 8.")
LENGTH = flags.DEFINE_integer("length", 4096, "Of a context, half of it written.")
LORA_RANK = flags.DEFINE_integer("lora_rank", 0, "0 trains every weight.")


def main(_: list[str]) -> None:
    jax.config.update("jax_platforms", "cpu")  # So that no driver is looked for.
    mesh = h100_mesh(DEVICES.value)
    shapes = {
        name: dataclasses.replace(ARCHITECTURES[name][0], dtype="bfloat16", remat=True)
        for name in MODELS.value
    }
    sizes = {flag.name: flag.value for flag in (EPISODES, LENGTH, LORA_RANK)}
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        models = {name: device_bytes(mesh, x, **sizes) for name, x in shapes.items()}
    report({"jax": jax.__version__, "devices": mesh.size, **sizes, "bytes": models})


if __name__ == "__main__":
    app.run(main)
