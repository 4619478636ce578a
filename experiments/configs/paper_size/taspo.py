"""TASPO at its paper's settings for search. Not run at this size.

The model, the group, the batch, the updates and the rate are the paper's.
"""

from ml_collections import ConfigDict
from search_r1_setting import search_config


def get_config() -> ConfigDict:
    config = search_config("taspo", "Qwen/Qwen2.5-3B-Instruct")
    config.task_options.update(reward="exact_match")
    config.update(steps=150, batch_size=128, group_size=8)
    return config
