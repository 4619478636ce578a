"""CAPF with its paper's model. Not run at this size.

We had only the abstract, so all else is LAPO's setting, with a turn more for feedback.
"""

from ml_collections import ConfigDict
from search_r1_setting import search_config


def get_config() -> ConfigDict:
    config = search_config("capf", "Qwen/Qwen3-4B")
    config.task_options.update(feedback=True, max_searches=4, reward="exact_match")
    return config
