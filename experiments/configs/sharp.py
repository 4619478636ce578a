"""SHARP on `crew`, for a planner whose workers search before they report."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {
        "num_slots": 2,
        "team_options": {"workers": 2, "searches": 1},
    }
    config.method = "sharp"
    return config
