"""SPADER on `hops` with four answers, two of them hard to find."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task_options = {
        "num_answers": 4,
        "min_hops": 1,
        "max_hops": 2,
        "max_searches": 7,
    }
    config.method = "spader"
    return config
