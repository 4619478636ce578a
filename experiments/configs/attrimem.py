"""AttriMem on `memory`, with a frozen reader."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="memory", method="attrimem", steps=100)
    config.roles.frozen = (1,)
    config.warm_start.steps = 600
    return config
