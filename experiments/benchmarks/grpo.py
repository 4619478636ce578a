"""Times whole GRPO updates of small Llamas beside TRL's `GRPOTrainer`.

    python -m experiments.benchmarks.grpo [--output=FILE]

Both start from one checkpoint, sample the same lengths, and keep a KL reference.
"""

import functools
import tempfile
from typing import Any

import numpy as np
from absl import app

from credax.models import TransformerConfig, save_pretrained
from credax.models._pretrained import word_tokenizer
from credax.training import Config
from experiments.benchmarks import _peers
from experiments.benchmarks._flop import needed_flop
from experiments.benchmarks._profile import Profile, matmul_rate
from experiments.benchmarks._race import apart, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._small import Evens, grpo_config, llama
from experiments.benchmarks._timing import Work
from experiments.benchmarks._updates import updates

# The default policy's size and a larger one: layers, width, and updates in a round.
SIZES = ((2, 64, 20), (4, 256, 3))
MICRO_BATCH_SIZES = (8, 32, 128)  # The last is the whole batch.
STAGES = {
    "sampling": r"\(sample\)",
    "reference": "_log_probs",
    "gradient": "_gradients",
}
PASSES = 5  # Sampling, the reference, the loss, and two for its gradient.


def compare(layers: int, width: int, steps: int) -> dict[str, Any]:
    task, model = Evens(), llama(layers, width)
    tokenizer = word_tokenizer(task.vocabulary)
    tokenizer.pad_token = tokenizer.eos_token = task.vocabulary[0]
    with tempfile.TemporaryDirectory() as folder:
        save_pretrained(model, tokenizer, folder)
        configs = [grpo_config(folder, micro_batch_size=n) for n in MICRO_BATCH_SIZES]
        figures, rewards = race(
            {
                f"{name} {config.micro_batch_size}": functools.partial(
                    set_up, config, steps
                )
                for name, set_up in (("credax", updates), ("trl", trl_updates))
                for config in configs
            }
        )
        shares = apart(time_shares, configs[0])
    assert {x.shape for x in rewards.values()} == {(steps,)}
    size = {"layers": layers, "width": width, "updates": steps}
    work = update_gflop(model.config, configs[0])
    return size | {"race": figures, "shares": shares, "gflop": work}


def trl_updates(config: Config, steps: int) -> Work:
    task = Evens()
    shape = steps * config.batch_size, task.shown
    prompts = np.random.default_rng(0).choice(task.vocabulary[1:], shape)
    return _peers.trl_updates(
        config.model.pretrained,
        [" ".join(words) for words in prompts],
        steps=steps,
        batch_size=config.batch_size,
        group_size=config.group_size,
        micro_batch_size=config.micro_batch_size,
        tokens=task.written,
        kl_weight=config.loss.kl_weight,
    )


def time_shares(config: Config) -> dict[str, float]:
    (work := updates(config, 1))()
    profile = Profile.of(work)
    shares = {stage: profile.share(source=name) for stage, name in STAGES.items()}
    return shares | {"matmul": profile.matmul_share}


def update_gflop(shape: TransformerConfig, config: Config) -> dict[str, float]:
    """With each episode read whole, and if a group's prompt were read only once."""
    task, group = Evens(), config.group_size
    # They part at the first token written, and all that are written are predicted.
    episodes = [[0] * task.shown + [n] * (task.written - 1) for n in range(group)]
    needed = {
        "whole": group * needed_flop(shape, episodes[:1], task.written),
        "shared": needed_flop(shape, episodes, task.written),
    }
    return {
        k: round(PASSES * config.batch_size * x / 1e9, 1) for k, x in needed.items()
    }


def main(_: list[str]) -> None:
    results = {"sizes": [compare(*x) for x in SIZES], "matmul_gflops": matmul_rate()}
    report(setting("torch", "transformers", "trl") | results)


if __name__ == "__main__":
    app.run(main)
