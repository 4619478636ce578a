"""Times whole GRPO updates of SmolLM2-135M beside a plain PyTorch loop, and TRL's.

    python -m experiments.benchmarks.grpo [--output=FILE]

All train every weight without a KL term, on prompts and replies of the same lengths.
"""

import functools

import numpy as np
from absl import app

from credax.models._hf._pretrained import load_tokenizer
from credax.training import LossConfig, ModelConfig, OptimizerConfig
from experiments.benchmarks._drill import Drill, drill_config, updates
from experiments.benchmarks._peers import pytorch_updates, trl_updates
from experiments.benchmarks._race import SMOL, race, setting
from experiments.benchmarks._report import report

TASK = Drill(vocab_size=49_152, prompt=320, written=24)
GROUPS, GROUP_SIZE = 2, 8
TRL_MICRO_BATCH_SIZE = 2  # As fast as 8, in half the memory.


def prompts() -> list[str]:
    """Random words of one token each."""
    tokenizer = load_tokenizer(SMOL)
    assert tokenizer is not None
    words = [
        w for w in tokenizer.batch_decode(np.arange(5000)[:, None]) if w[1:].isalpha()
    ]
    words = [w for w in words if w[0] == " " and len(tokenizer.encode(w)) == 1]
    texts = list(
        map("".join, np.random.default_rng(0).choice(words, (GROUPS, TASK.prompt)))
    )
    assert {len(tokenizer.encode(text)) for text in texts} == {TASK.prompt}
    return texts


def main(_: list[str]) -> None:
    config = drill_config(
        TASK,
        ModelConfig(pretrained=SMOL),
        method="grpo",
        batch_size=GROUPS,
        group_size=GROUP_SIZE,
        loss=LossConfig(kl_weight=0),
        optimizer=OptimizerConfig(learning_rate=1e-6),
    )
    contenders = {"credax": functools.partial(updates, config, 1, "train/tied_groups")}
    ids = np.random.default_rng(0).integers(TASK.vocab_size, size=(GROUPS, TASK.prompt))
    contenders["PyTorch"] = functools.partial(
        pytorch_updates, ids, GROUP_SIZE, TASK.written
    )
    contenders["TRL"] = functools.partial(
        trl_updates, prompts(), GROUP_SIZE, TRL_MICRO_BATCH_SIZE, TASK.written
    )
    figures, results = race(contenders)
    assert not results["credax"].any()
    report(
        setting("torch", "transformers", "trl") | {"groups": GROUPS, "race": figures}
    )


if __name__ == "__main__":
    app.run(main)
