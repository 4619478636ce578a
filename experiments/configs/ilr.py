"""ILR on `crew`, with the graded reward that calibration needs."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"team": "peers", "num_slots": 2, "reward": "graded"}
    config.method = "ilr"
    return config
