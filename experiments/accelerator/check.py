"""Checks the engine on this machine's accelerator, and times it beside PyTorch.

    python -m experiments.accelerator.check [--output=DIR] [--parts=exactness,...]

It downloads nothing. On a CPU it does the same at small sizes. Each part runs alone,
and writes `PART.json` as it ends; one that fails does not stop the others. Each side of
a part has a process of its own, and so the whole device.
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

from credax._core.checks import check_choice
from credax._core.compilation import keep_compiled_programs
from credax._core.devices import device_bytes
from credax._core.environment import cache_root, write_whole
from experiments.accelerator import _credax, _exactness, _pytorch
from experiments.accelerator._jobs import JOBS, Jobs
from experiments.benchmarks._race import apart

_SMALL_DEVICE = 24 * 2**30
_JAX_SHARE = 0.75  # Of a GPU's memory, by default.
Side = Callable[[Jobs], dict[str, Any]]
PARTS: dict[str, dict[str, Side]] = {
    "exactness": {"credax": lambda _: _exactness.against_the_reference()},
    "resuming": {"credax": lambda _: _exactness.resuming()},
    "sampling": {"credax": _credax.sampling, "pytorch": _pytorch.sampling},
    "scoring": {"credax": _credax.scoring, "pytorch": _pytorch.scoring},
    "update": {"credax": _credax.update, "pytorch": _pytorch.update},
    "all_weights": {"credax": lambda jobs: _credax.paper_size(jobs, rank=0)},
    "lora": {"credax": lambda jobs: _credax.paper_size(jobs, rank=16)},
}

OUTPUT = flags.DEFINE_string("output", "accelerator-check", "A folder for the figures.")
CHOSEN = flags.DEFINE_list("parts", list(PARTS), "Those to run.")


def _device() -> dict[str, Any]:
    device = jax.local_devices()[0]
    return {
        "backend": device.platform,
        "kind": device.device_kind,
        "bytes": device_bytes(),
    }


def _environment(part: str, side: str, device: dict[str, Any]) -> dict[str, str]:
    if device["backend"] != "gpu":
        return {}
    share = _JAX_SHARE * min(_JAX_SHARE * _SMALL_DEVICE / device["bytes"], 1)
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
    return {
        "resuming": {"XLA_FLAGS": flags},
        "pytorch": {"JAX_PLATFORMS": "cpu"},
        "lora": {"XLA_PYTHON_CLIENT_MEM_FRACTION": str(share)},  # As on a 24 GB card.
    }.get(side if side == "pytorch" else part, {})


def _run(part: str, side: str, size: str) -> dict[str, Any]:
    try:
        keep_compiled_programs(cache_root(None))
        return {"passed": True} | PARTS[part][side](JOBS[size])
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "error": repr(error)[:500]}


def main(_: list[str]) -> None:
    for part in CHOSEN.value:
        check_choice("part", part, PARTS)
    device, failed = apart(_device), []
    size = "small" if device["backend"] == "cpu" else "full"
    versions = {name: version(name) for name in ("jax", "torch", "transformers")}
    for part in CHOSEN.value:
        began, sides = time.perf_counter(), {}
        for side in PARTS[part]:
            with tempfile.TemporaryDirectory() as cache:  # Empty, as on a new machine.
                settings = _environment(part, side, device) | {"CREDAX_CACHE": cache}
                sides[side] = apart(_run, part, side, size, environment=settings)
        passed = all(figures["passed"] for figures in sides.values())
        found = {"device": device, "size": size, "versions": versions, "passed": passed}
        found |= {"seconds": round(time.perf_counter() - began)} | sides
        print(part, json.dumps(sides), flush=True)
        write_whole(
            Path(OUTPUT.value, f"{part}.json"), json.dumps(found, indent=2) + "\n"
        )
        failed += [part] * (not passed)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    print(f"Passed on {device['kind']}; the figures are in {OUTPUT.value}")


if __name__ == "__main__":
    app.run(main)
