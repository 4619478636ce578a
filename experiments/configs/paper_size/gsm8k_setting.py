"""What the configs on GSM8K share. None of them has been run at its size."""

import os
from pathlib import Path

from ml_collections import ConfigDict
from search_r1_setting import search_config


def gsm8k_config(method: str, model: str, team: str) -> ConfigDict:
    data = Path(os.environ.get("CREDAX_DATA", "data")) / "gsm8k"
    config = search_config(method, model)
    config.task = "math_team"
    config.task_options = {
        "train_files": [str(data / "train.jsonl.gz")],
        "eval_files": [str(data / "test.jsonl")],
        "team": team,
        "max_action_tokens": 512,
    }
    return config
