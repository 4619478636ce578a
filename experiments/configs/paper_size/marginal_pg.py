"""Routing with the removal signal, at its paper's settings. Not run at this size.

The model, the three adapters, the sizes, the rate and the KL weight are the paper's.
The adapters' rank is ours, and the router is a fourth adapter.
"""

from gsm8k_setting import gsm8k_config
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = gsm8k_config("marginal_pg", "meta-llama/Llama-3.2-3B-Instruct", "router")
    config.model.lora_rank = 16
    config.roles.own = (0, 1, 2)
    config.update(steps=150, batch_size=1, group_size=4)
    config.optimizer.learning_rate = 1e-5
    config.loss.kl_weight = 0.02
    return config
