"""The removal signal on `crew`, for three candidates behind a router."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"team": "router", "num_slots": 2}
    config.method = "marginal_pg"
    return config
