"""SkillRise on `skills`: three chores, and a document between them."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="skills", method="skillrise", steps=100)
    config.loss.kl_weight = 0.0
    config.warm_start.steps = 600
    return config
