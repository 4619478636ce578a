"""Times sampling from SmolLM2-135M beside `transformers`' `generate`.

python -m experiments.benchmarks.sampling [--output=FILE]
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import app

import credax.models
from credax.trajectory import Tokens
from experiments.benchmarks import _peers
from experiments.benchmarks._profile import Profile, matmul_rate
from experiments.benchmarks._prose import prose
from experiments.benchmarks._race import SMOL, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work

ROWS, PROMPT_TOKENS, NEW_TOKENS = 8, 100, 64


def credax_samples(prompts: np.ndarray, tokens: int) -> Work:
    model, _ = credax.models.load_pretrained(SMOL)
    rows, length = prompts.shape
    context = Tokens(jnp.pad(prompts, [(0, 0), (0, tokens)]), jnp.full(rows, length))
    keys = jax.random.split(jax.random.key(0), rows)
    return lambda: (
        credax.models.sample(keys, model, context, max_tokens=tokens).tokens.ids
    )


def profile(prompts: np.ndarray, tokens: int) -> dict[str, Any]:
    """Shares of the time. `steps` are the layers' products for the new tokens."""
    work = credax_samples(prompts, tokens)
    work().block_until_ready()
    found = Profile.of(work)
    steps = found.share(source=r"^(?!.*catch_up).*i,io->")
    layers = credax.models.load_pretrained(SMOL)[0].layers
    weights = sum(x.size for x in jax.tree.leaves(layers) if x.ndim == 2)
    gflop = 2 * weights * len(prompts) * tokens / 1e9
    return {
        "prompts": found.share(source="catch_up"),
        "steps": steps,
        "steps_gflops": round(gflop / (steps * found.seconds)),
        "matmul": found.matmul_share,
    }


def main(_: list[str]) -> None:
    job = prose()[: ROWS * PROMPT_TOKENS].reshape(ROWS, -1), NEW_TOKENS
    figures, samples = race(
        {
            "credax": functools.partial(credax_samples, *job),
            "transformers": functools.partial(_peers.transformers_samples, *job),
        }
    )
    assert {x.shape for x in samples.values()} == {(ROWS, NEW_TOKENS)}
    results = {
        "race": figures,
        "profile": profile(*job),
        "matmul_gflops": matmul_rate(),
    }
    report(setting("torch", "transformers") | results)


if __name__ == "__main__":
    app.run(main)
