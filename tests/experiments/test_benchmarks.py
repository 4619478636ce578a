import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from credax._core.devices import AXES
from credax.models import TransformerConfig
from experiments import results_page
from experiments._pages import RESULTS
from experiments.benchmarks._memory import device_bytes
from experiments.benchmarks._profile import Kernel, Profile, needed_flop
from tests.support import ROOT

SHAPE = TransformerConfig(
    vocab_size=10,
    width=4,
    num_layers=2,
    num_heads=2,
    num_kv_heads=1,
    head_dim=2,
    mlp_width=8,
    tied_head=True,
)


def test_the_needed_products_are_those_counted_by_hand():
    # The tree of 1 2 and 1 3 has three nodes, and its two leaves are scored.
    keys_and_values = 2 * 3 * (4 * 2 * 2)
    queries_outputs_and_mlp = (3 + 2) * (2 * 4 * 4 + 3 * 4 * 8)
    attention = ((1 + 2 + 2) + (2 + 2)) * 2 * 4
    head = 2 * 4 * 10
    products = keys_and_values + queries_outputs_and_mlp + attention + head
    assert needed_flop(SHAPE, [[1, 2], [1, 3]], 1) == 2 * products


def test_calculated_memory_has_the_arrays_counted_by_hand():
    mesh = Mesh(np.array(jax.devices()[:1]).reshape(1, 1), AXES)
    with jax.set_mesh(mesh):
        sizes = device_bytes(mesh, SHAPE, episodes=8, length=32, memory=8 * 32 * 1024)
    layer = 2 * 4 * 4 + 2 * 4 * 2 + 3 * 4 * 8 + 2 * 4
    weights = 4 * (10 * 4 + 2 * layer + 4)
    arrays, stages = sizes["arrays"], sizes["stages"]
    assert arrays["weights"] == arrays["reference"] == weights
    assert arrays["pool"] == 4 * (2 * 2 * 1024 * 2)
    assert min(stages.values()) > 4 * weights
    assert stages["generate"] > 4 * weights + arrays["pool"]


@pytest.mark.slow
def test_the_accelerator_check_passes_on_a_cpu(tmp_path, monkeypatch):
    command = [sys.executable, "-m", "experiments.accelerator.check"]
    command.append(f"--output={tmp_path}")
    subprocess.run(
        command, cwd=ROOT, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True
    )
    parts = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert len(parts) == 7 and parts["lora"]["size"] == "small"
    assert parts["all_weights"]["credax"]["tokens"]["tokens/learn"]
    assert parts["sampling"]["credax"]["tokens_a_second"] > 0
    for name in ("sampling", "scoring", "update"):
        assert {"credax", "pytorch"} <= parts[name].keys()
    shutil.copytree(RESULTS, results := tmp_path / "results")
    shutil.copytree(
        tmp_path, results / "accelerator", ignore=lambda *_: ["results", "lora.json"]
    )
    monkeypatch.setattr(results_page, "RESULTS", results)
    page = results_page.pages()["speed.md"]
    assert "| `update` | passed |" in page and "| `lora` | not run |" in page


def test_a_profile_counts_overlapping_kernels_once():
    kernels = [
        Kernel("dot.1", "jit(f)/attention/dot", 0, 3e8),
        Kernel("ynn_fusion", "jit(f)/mlp/dot", 2e8, 4e8),
        Kernel("dot_fusion", "jit(f)/attention/exp", 6e8, 8e8),
    ]
    profile = Profile(2.0, kernels)
    assert profile.matmul_share == 0.2
    assert profile.share(source="attention") == 0.25


def test_a_profile_finds_the_scope_of_a_kernel():
    @jax.jit
    def profiled(x):
        with jax.named_scope("square"):
            return x @ x

    with jax.default_device(jax.devices("cpu")[0]):
        profile = Profile.of(lambda: profiled(np.ones((64, 64))))
    assert any("/square/" in kernel.source for kernel in profile.kernels)
