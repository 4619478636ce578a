"""φ-PPO on `hops`. The paper's own MDPs are `python -m experiments.mdps`."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "counterfactual_shapley"
    config.epochs = 4
    config.loss.entropy_weight = 0.01
    config.optimizer.max_grad_norm = 0.5
    return config
