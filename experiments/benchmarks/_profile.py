"""The rate of matrix products here, and where a job's time goes."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax.models import TransformerConfig
from credax.models._engine._prefix_tree import build_tree
from experiments.benchmarks._timing import Work, spread, timed

_SIZE = 2048


def matmul_rate() -> dict[str, float]:
    """GFLOP/s, on large square float32 matrices."""
    x = jax.random.normal(jax.random.key(0), (_SIZE, _SIZE))
    _, *seconds = (timed(jnp.matmul, x, x)[1] for _ in range(21))
    return spread([2 * _SIZE**3 / 1e9 / s for s in seconds])


class Kernel(NamedTuple):
    name: str
    source: str  # The jitted functions and named scopes that it was traced in.
    start_ns: float
    end_ns: float


class Profile(NamedTuple):
    """The kernels that XLA ran in one call of compiled work."""

    seconds: float
    kernels: list[Kernel]

    @classmethod
    def of(cls, work: Work) -> "Profile":
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                _, seconds = timed(work)
            (file,) = Path(folder).rglob("*.xplane.pb")
            planes = jax.profiler.ProfileData.from_file(str(file)).planes
        sources = _sources()
        events = (e for plane in planes for line in plane.lines for e in line.events)
        kernels = [
            Kernel(e.name, sources.get((module, e.name), ""), e.start_ns, e.end_ns)
            for e in events
            if (module := dict(e.stats).get("hlo_module"))
            and not re.match("while|cond|call", e.name)  # These only hold others.
        ]
        return cls(seconds, kernels)

    def share(self, *, name: str = "", source: str = "") -> float:
        """The share of the time in which a kernel ran that fits both patterns."""
        spans = sorted(
            (kernel.start_ns, kernel.end_ns)
            for kernel in self.kernels
            if re.match(name, kernel.name) and re.search(source, kernel.source)
        )
        starts, ends = np.array(spans).T
        # Kernels on different threads overlap, and that time counts once.
        covered = np.maximum.accumulate(ends)
        fresh = covered - np.maximum(starts, np.append(starts[0], covered[:-1]))
        return round(fresh.sum() / 1e9 / self.seconds, 2)

    @property
    def matmul_share(self) -> float:
        return self.share(name=r"(dot|ynn_fusion)[.\d]*$")


def _sources() -> dict[tuple[str, str], str]:
    """By module and kernel. Programs of one name would be confused: keep one alive."""
    return {
        (module.name, name): source
        for program in jax.devices("cpu")[0].client.live_executables()
        for module in program.hlo_modules()
        for name, source in re.findall(
            r'%(\S+) = .*op_name="([^"]*)"', module.to_string()
        )
    }


def needed_flop(
    config: TransformerConfig,
    rows: list[list[int]],
    predictions: int,
) -> int:
    """Of the matrix products that no exact scorer can avoid: no padding is counted.

    The last `predictions` tokens of each row predict the next.
    """
    tree = build_tree([np.array(row) for row in rows])
    scored = np.unique(np.concatenate([path[-predictions:] for path in tree.paths]))
    queries, keys = (
        heads * config.head_dim for heads in (config.num_heads, config.num_kv_heads)
    )

    def past_keys_and_values(depth: np.ndarray) -> int:
        weights = config.width * (2 * queries + 3 * config.mlp_width)
        return int((weights + 2 * queries * (depth.astype(np.int64) + 1)).sum())

    products = config.num_layers * len(tree.tokens) * config.width * 2 * keys
    products += (config.num_layers - 1) * past_keys_and_values(tree.depth)
    products += past_keys_and_values(tree.depth[scored])
    return 2 * (products + len(scored) * config.width * config.vocab_size)
