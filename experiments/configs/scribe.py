"""SCRIBE on `hops`, with the task's own grades."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "scribe"
    return config
