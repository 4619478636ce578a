"""Exact Shapley values on `crew`, with a redundant pair and a saboteur."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {"num_slots": 2, "planted": ["redundant", "saboteur"]}
    config.method = "agent_shapley"
    config.eval.agents = True
    return config
