"""ProVer at its paper's settings. Not run at this size.

The group, the batch and the updates are the paper's. Its Qwen3.5-4B is an architecture
that credax does not load, so Qwen3-4B stands in. Its proposer is a large model; for
that, set `judge` to `openai` and `method_options.proposer` to `judge`.
"""

from ml_collections import ConfigDict
from search_r1_setting import search_config


def get_config() -> ConfigDict:
    config = search_config("prover", "Qwen/Qwen3-4B")
    config.task_options.update(reward="exact_match")
    config.method_options = {"proposer": "departure"}
    config.update(steps=100, batch_size=16, group_size=8)
    return config
