"""LCA on `chains`: a reward model learns to find the planted first error."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="chains", method="lca", batch_size=64, group_size=1)
    config.model.score_head = True
    config.optimizer.learning_rate = 1e-3
    config.warm_start.steps = 600
    return config
