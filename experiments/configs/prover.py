"""ProVer on `hops`; the task's labels of useful searches propose the segments."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "prover"
    return config
