"""`twc.py` with time to mend a wrong try, so that a success can hold bad turns."""

import twc
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = twc.get_config()
    config.steps = config.optimizer.decay_steps = 24  # GRPO gains no more by 36.
    config.task_options.max_turns = 6
    config.eval.every = 8
    return config
