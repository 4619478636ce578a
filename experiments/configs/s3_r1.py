"""S³-R1's reward and filter, on a pool of `hops` questions of which half are flawed."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task_options = {
        "pool_size": 512,
        "shortcut_rate": 0.25,
        "unanswerable_rate": 0.25,
    }
    config.method = "s3_r1"
    config.method_options = {"filter": True}
    return config
