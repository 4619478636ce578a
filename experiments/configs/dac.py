"""DAC on `crew`, with distractors added to sufficient evidence."""

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "crew"
    config.task_options = {
        "team": "searcher",
        "team_options": {"searches": 2, "hard_positives": 2},
        "num_slots": 2,
    }
    config.method = "dac"
    return config
