"""SmolLM2-135M's first four layers learn Sokoban, with values on a graph of states.

It is the best method of docs/tables/sokoban.md, with the options that it has there.
"""

from cpu_setting import SMOL
from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="env", method="graph", steps=200, batch_size=4, group_size=8)
    config.task_options = {
        "make": "credax.tasks:Sokoban",
        "protocol": "lines",
        "admissible": True,
        "history": False,
        "max_turns": 40,
        "max_action_tokens": 4,
        "observation_tokens": 28,
        "eval_seeds": 256,
        "facts": ["effect"],  # For the oracle alone.
    }
    config.model.update(pretrained=SMOL, keep_layers=4, freeze_embeddings=True)
    config.warm_start.steps = 0
    config.temperature = 5.0  # Four layers' logits mean nothing yet, so it explores.
    config.optimizer.update(learning_rate=1e-4, warmup_steps=0)
    config.loss.update(kl_weight=0.0, entropy_weight=0.03)
    config.eval.update(every=50, temperature=5.0)
    return config
