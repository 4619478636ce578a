"""What the configs in this folder share. None of them has been run at its size.

They read Search-R1's Parquet files under `$CREDAX_DATA`, and ask its retrieval server.
Whatever a paper's config leaves as it is here is LAPO's value, or our own choice.
"""

import os
from pathlib import Path

from ml_collections import ConfigDict

from credax.cli import default_config


def search_config(method: str, model: str) -> ConfigDict:
    data = Path(os.environ.get("CREDAX_DATA", "data")) / "nq_hotpotqa_train"
    config = default_config()
    config.task = "qa"
    config.task_options = {
        "train_files": [str(data / "train.parquet")],
        "eval_files": [str(data / "test.parquet")],
        "retriever_url": "http://127.0.0.1:8000/retrieve",
        "drop_leaked": True,
        "max_searches": 3,
        "top_k": 3,
        "max_action_tokens": 500,
    }
    config.method = method
    config.model.pretrained = model
    config.warm_start.steps = 0
    config.update(steps=200, batch_size=512, group_size=5)
    config.checkpoint_every = 10
    config.optimizer.update(learning_rate=1e-6, warmup_steps=0)
    config.loss.update(kl_weight=0.001)
    config.eval.update(every=50, episodes=2048, temperature=0.0)
    return config


def team_config(method: str, model: str, team: str, **team_options: int) -> ConfigDict:
    config = search_config(method, model)
    options = config.task_options.to_dict()
    del options["max_searches"]
    config.task = "qa_team"
    config.task_options = options | {"team": team, "team_options": team_options}
    return config
