"""C3 on `crew`: four answers to each of two plans."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"team": "thinker_solver"}
    config.method = "c3"
    config.method_options = {"fan_outs": [2, 4]}
    return config
