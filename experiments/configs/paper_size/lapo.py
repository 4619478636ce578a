"""LAPO at its paper's settings. Not run at this size.

The model, the sizes, the rate and the loss are the paper's.
"""

from ml_collections import ConfigDict
from search_r1_setting import search_config


def get_config() -> ConfigDict:
    config = search_config("lapo", "Qwen/Qwen2.5-3B-Instruct")
    config.loss.entropy_weight = 0.001
    return config
