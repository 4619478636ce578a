"""Times whole GRPO updates of small Llamas beside TRL's `GRPOTrainer`.

    python -m experiments.benchmarks.grpo [--output=FILE]

Both start from one checkpoint, sample the same lengths, and keep a KL reference.
"""

import functools
import tempfile
from typing import Any

import numpy as np
from absl import app

from credax.models import save_pretrained
from credax.models._pretrained import word_tokenizer
from experiments.benchmarks import _peers
from experiments.benchmarks._profile import matmul_share
from experiments.benchmarks._race import race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._small import Evens, grpo_config, llama
from experiments.benchmarks._updates import updates

# The default policy's size and a larger one: layers, width, and updates in a round.
SIZES = ((2, 64, 20), (4, 256, 3))


def compare(layers: int, width: int, steps: int) -> dict[str, Any]:
    task = Evens()
    tokenizer = word_tokenizer(task.vocabulary)
    tokenizer.pad_token = tokenizer.eos_token = task.vocabulary[0]
    with tempfile.TemporaryDirectory() as folder:
        save_pretrained(llama(layers, width), tokenizer, folder)
        config = grpo_config(folder)
        shape = steps * config.batch_size, task.shown
        prompts = np.random.default_rng(0).choice(task.vocabulary[1:], shape)
        theirs = functools.partial(
            _peers.trl_updates,
            folder,
            [" ".join(words) for words in prompts],
            steps=steps,
            batch_size=config.batch_size,
            group_size=config.group_size,
            tokens=task.written,
            kl_weight=config.loss.kl_weight,
        )
        ours = functools.partial(updates, config, steps)
        figures, rewards = race({"credax": ours, "trl": theirs})
        (work := ours())()
        share = matmul_share(work)
    assert {x.shape for x in rewards.values()} == {(steps,)}
    size = {"layers": layers, "width": width, "updates": steps}
    return size | {"race": figures, "matmul_share": share}


def main(_: list[str]) -> None:
    sizes = [compare(*size) for size in SIZES]
    report(setting("torch", "transformers", "trl") | {"sizes": sizes})


if __name__ == "__main__":
    app.run(main)
