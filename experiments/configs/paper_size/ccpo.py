"""CCPO at its paper's settings. Not run at this size.

The model, the sizes, the rate, the loss and the alternation are those of its code.
"""

from gsm8k_setting import gsm8k_config
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = gsm8k_config("ccpo", "Qwen/Qwen2.5-1.5B-Instruct", "thinker_solver")
    config.method_options = {"luck": "fresh"}
    config.update(batch_size=64, group_size=4)
    config.roles.update(own=(1,), alternate=10)
    config.loss.kl_weight = 0.0
    return config
