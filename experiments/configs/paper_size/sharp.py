"""SHARP at its paper's settings, as they are reported. Not run at this size.

The model, the sizes and the ratio are the paper's. The data and the team are ours.
"""

from ml_collections import ConfigDict
from search_r1_setting import team_config


def get_config() -> ConfigDict:
    config = team_config("sharp", "Qwen/Qwen3-8B", "planner", workers=3, searches=2)
    config.update(steps=180, batch_size=256, group_size=8)
    return config
