"""Checks the engine on this machine's accelerator, and times it beside PyTorch.

    python -m experiments.accelerator.check [--output=FILE] [--parts=exactness,...]

It downloads nothing. On a CPU it does the same at small sizes. Each part has a process
of its own, and so the whole device; one that fails does not stop the others.
"""

import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from credax._core.compilation import keep_compiled_programs
from credax._core.devices import device_bytes
from credax._core.environment import cache_root
from experiments.accelerator import _credax, _exactness, _pytorch
from experiments.accelerator._jobs import JOBS, Jobs
from experiments.benchmarks._race import apart

_SMALL_DEVICE = 24 * 2**30
_JAX_SHARE = 0.75  # Of a GPU's memory, by default.
_PARTS: dict[str, Callable[[Jobs], dict[str, Any]]] = {
    "exactness": lambda _: _exactness.against_the_reference(),
    "resuming": lambda _: _exactness.resuming(),
    "credax": _credax.times,
    "pytorch": _pytorch.times,
    "all_weights": lambda jobs: _credax.paper_size(jobs, rank=0),
    "lora": lambda jobs: _credax.paper_size(jobs, rank=16),
}

OUTPUT = flags.DEFINE_string("output", "accelerator-check.json", "For the figures.")
PARTS = flags.DEFINE_list("parts", list(_PARTS), "Those to run.")


def _device() -> dict[str, Any]:
    device = jax.local_devices()[0]
    return {
        "backend": device.platform,
        "kind": device.device_kind,
        "bytes": device_bytes(),
    }


def _environment(part: str, device: dict[str, Any]) -> dict[str, str]:
    if device["backend"] != "gpu":
        return {}
    share = _JAX_SHARE * min(_JAX_SHARE * _SMALL_DEVICE / device["bytes"], 1)
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
    return {
        "resuming": {"XLA_FLAGS": flags},
        "pytorch": {"JAX_PLATFORMS": "cpu"},
        "lora": {"XLA_PYTHON_CLIENT_MEM_FRACTION": str(share)},  # As on a 24 GB card.
    }.get(part, {})


def _run(part: str, size: str) -> dict[str, Any]:
    try:
        keep_compiled_programs(cache_root(None))
        return {"passed": True} | _PARTS[part](JOBS[size])
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "error": repr(error)[:500]}


def main(_: list[str]) -> None:
    began, device = time.perf_counter(), apart(_device)
    size = "small" if device["backend"] == "cpu" else "full"
    versions = {name: version(name) for name in ("jax", "torch", "transformers")}
    results: dict[str, Any] = {"device": device, "size": size, "versions": versions}
    with tempfile.TemporaryDirectory() as cache:  # Empty, as on a new machine.
        for part in PARTS.value:
            start, settings = time.perf_counter(), _environment(part, device)
            figures = apart(
                _run, part, size, environment=settings | {"CREDAX_CACHE": cache}
            )
            results[part] = figures | {
                "part_seconds": round(time.perf_counter() - start)
            }
            results["seconds"] = round(time.perf_counter() - began)
            print(part, json.dumps(results[part]), flush=True)
            Path(OUTPUT.value).write_text(json.dumps(results, indent=2) + "\n")
    if failed := [part for part in PARTS.value if not results[part]["passed"]]:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"Passed on {device['kind']}; the figures are in {OUTPUT.value}")


if __name__ == "__main__":
    app.run(main)
