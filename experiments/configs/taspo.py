"""TASPO on `hops`, after a warm start that teaches the policy to read hints."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task_options = {"hint_rate": 0.25}
    config.method = "taspo"
    return config
