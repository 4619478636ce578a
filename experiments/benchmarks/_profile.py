"""The rate of matrix products here, and their share of a job's time."""

import re
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks._race import Work
from experiments.benchmarks._report import spread, timed

_SIZE = 2048


def matmul_rate() -> dict[str, float]:
    """GFLOP/s, on large square float32 matrices."""
    x = jax.random.normal(jax.random.key(0), (_SIZE, _SIZE))
    _, *seconds = (timed(jnp.matmul, x, x)[1] for _ in range(21))
    return spread([2 * _SIZE**3 / 1e9 / s for s in seconds])


def matmul_share(work: Work) -> float:
    """The share of compiled `work`'s time in which one of XLA's matrix kernels ran."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            _, seconds = timed(work)
        (file,) = Path(folder).rglob("*.xplane.pb")
        spans = sorted(
            (event.start_ns, event.end_ns)
            for plane in jax.profiler.ProfileData.from_file(str(file)).planes
            for line in plane.lines
            for event in line.events
            if re.fullmatch(r"(dot|ynn_fusion)[.\d]*", event.name)
        )
    starts, ends = np.array(spans).T
    # Kernels on different threads overlap, and that time counts once.
    covered = np.maximum.accumulate(ends)
    fresh = covered - np.maximum(starts, np.append(starts[0], covered[:-1]))
    return round(fresh.sum() / 1e9 / seconds, 2)
