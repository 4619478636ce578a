"""CoPES on `memory`, with the paper's population and ratio of step to noise."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="memory", method="copes", steps=20, batch_size=32, group_size=40)
    config.method_options = {"sigma": 0.04}
    config.optimizer.update(learning_rate=0.02, warmup_steps=0)
    config.warm_start.steps = 600
    config.eval.update(every=10, temperature=0.0)
    return config
