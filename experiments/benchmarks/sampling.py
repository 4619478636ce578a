"""Times sampling from SmolLM2-135M beside `transformers`' `generate`.

python -m experiments.benchmarks.sampling [--llama_server=PATH] [--output=FILE]
"""

import functools
import re
import subprocess

import jax
import numpy as np
from absl import app, flags

import credax.models
from experiments.benchmarks import _peers
from experiments.benchmarks._llama_cpp import llama_cpp_samples
from experiments.benchmarks._race import SMOL, prose, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work

ROWS, PROMPT_TOKENS, NEW_TOKENS = 12, 37, 48
SERVER = flags.DEFINE_string("llama_server", "", "Its path, to add llama.cpp.")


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
    contenders = {
        "credax": functools.partial(credax_samples, *job),
        "transformers": functools.partial(_peers.transformers_samples, *job),
    }
    more = {}
    if server := SERVER.value:
        contenders["llama.cpp"] = functools.partial(llama_cpp_samples, server, *job)
        said = subprocess.run(
            [server, "--version"], capture_output=True, text=True
        ).stderr
        more["llama_cpp"] = re.findall(r"version: (\d+)", said)[0]
    figures, samples = race(contenders)
    assert {x.shape for x in samples.values()} == {(ROWS, NEW_TOKENS)}
    report(setting("torch", "transformers") | more | {"race": figures})


if __name__ == "__main__":
    app.run(main)
