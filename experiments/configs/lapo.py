"""LAPO on `hops`, from scratch: the default run."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "lapo"
    return config
