"""ABSeeker on `hops`: its scores weigh the warm start, and then give the credit."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "abseeker"
    config.warm_start.weights = "abseeker"
    return config
