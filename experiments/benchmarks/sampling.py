"""Times sampling from SmolLM2-135M beside `transformers`' `generate`.

python -m experiments.benchmarks.sampling [--output=FILE]
"""

import functools

import jax
import numpy as np
from absl import app

import credax.models
from experiments.benchmarks import _peers
from experiments.benchmarks._prose import prose
from experiments.benchmarks._race import SMOL, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work

ROWS, PROMPT_TOKENS, NEW_TOKENS = 8, 100, 64


def credax_samples(prompts: np.ndarray, tokens: int) -> Work:
    model, _ = credax.models.load_pretrained(SMOL)
    rows, length = prompts.shape
    keys = np.asarray(jax.random.key_data(jax.random.split(jax.random.key(0), rows)))

    def sample() -> np.ndarray:
        engine = credax.models.Engine(rows * (length + tokens))
        return engine.sample(keys, model, list(prompts), np.full(rows, tokens))[0].ids

    return sample


def main(_: list[str]) -> None:
    job = prose()[: ROWS * PROMPT_TOKENS].reshape(ROWS, -1), NEW_TOKENS
    figures, samples = race(
        {
            "credax": functools.partial(credax_samples, *job),
            "transformers": functools.partial(_peers.transformers_samples, *job),
        }
    )
    assert {x.shape for x in samples.values()} == {(ROWS, NEW_TOKENS)}
    report(setting("torch", "transformers") | {"race": figures})


if __name__ == "__main__":
    app.run(main)
