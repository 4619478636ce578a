import jax
import numpy as np
from jax.sharding import Mesh

from credax._devices import AXES
from credax.models import TransformerConfig
from experiments.benchmarks._flop import needed_flop
from experiments.benchmarks._memory import device_bytes
from experiments.benchmarks._profile import Kernel, Profile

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
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        sizes = device_bytes(mesh, SHAPE, episodes=8, length=32)
    layer = 2 * 4 * 4 + 2 * 4 * 2 + 3 * 4 * 8 + 2 * 4
    weights = 4 * (10 * 4 + 2 * layer + 4)
    arrays, stages = sizes["arrays"], sizes["stages"]
    assert arrays["weights"] == arrays["reference"] == weights
    assert arrays["kv_cache"] == 4 * (2 * 2 * 8 * 32 * 2 + 8)
    assert min(stages.values()) > 4 * weights
    assert stages["sampling"] > 4 * weights + arrays["kv_cache"]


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
