"""CAPF on `hops`, where a draft can be checked in training only."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task_options = {"feedback": True, "draft_rate": 0.5, "max_searches": 6}
    config.method = "capf"
    return config
