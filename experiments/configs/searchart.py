"""SearchArt on a flawed pool of `hops`: verified demonstrations, a filter, DAPO."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task_options = {
        "pool_size": 512,
        "shortcut_rate": 0.25,
        "unanswerable_rate": 0.25,
    }
    config.warm_start.weights = "searchart"
    config.method = "searchart"
    config.method_options = {"filter": True}
    config.loss.update(clip_high=0.28, kl_weight=0.0)
    return config
