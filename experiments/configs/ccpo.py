"""CCPO on `crew`, for a solver that sees half of its thinker's clues."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"team": "thinker_solver", "glimpse": 0.5}
    config.method = "ccpo"
    config.eval.agents = True
    return config
