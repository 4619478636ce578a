"""For work whose time goes into compiling, not running: tests, and quick tables."""

import os

import jax


def compile_quickly() -> None:
    """Turns optimisation off, here and in child processes. Call it before JAX runs."""
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    jax.config.update("jax_disable_most_optimizations", True)
    # The older code generator is twice as quick again. Later versions lack the flag.
    if jax.__version_info__[:2] == (0, 10):
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false".strip()
