"""CCPO on `crew`, for three voters."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"team": "voters", "num_slots": 2}
    config.method = "ccpo_voting"
    return config
