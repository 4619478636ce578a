"""`qa_grpo.py`'s run, with LAPO."""

import qa_grpo
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = qa_grpo.get_config()
    config.method = "lapo"
    return config
