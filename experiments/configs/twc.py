"""GRPO teaches SmolLM2-135M to tidy a room, in TextWorldExpress's `twc`.

Evaluation is on the game's test fold, whose objects training never shows.
"""

from cpu_setting import SMOL
from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="env", method="grpo", steps=32, batch_size=4, group_size=8)
    config.task_options = {
        "make": "credax.tasks:TextWorldExpress",
        "make_options": {
            "game": "twc",
            "brief": True,
            "numLocations": 1,
            "numItemsToPutAway": 1,
            "includeDoors": 0,
        },
        "eval_options": {"fold": "test"},
        "eval_seeds": 100,
        "protocol": "lines",
        "admissible": True,
        # The game's score falls for a wrong place, which pays for not trying again.
        "sparse": True,
        "max_turns": 4,
        "max_action_tokens": 24,
        "observation_tokens": 128,
    }
    config.model.update(pretrained=SMOL, freeze_embeddings=True)
    config.warm_start.steps = 0
    config.optimizer.update(learning_rate=2e-5, warmup_steps=3, decay_steps=32)
    config.loss.kl_weight = 0.0
    config.eval.every = 32
    return config
