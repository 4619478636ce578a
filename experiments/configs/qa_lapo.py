"""LAPO on real 2WikiMultihopQA questions, with SmolLM2-135M and LoRA, sized for a CPU.

`$CREDAX_DATA` names the folder that holds `2wikimultihopqa/`; by default it is
`shared/data` beside the checkout.
"""

import os
from pathlib import Path

from ml_collections import ConfigDict

from credax.cli import default_config


def get_config() -> ConfigDict:
    beside_checkout = Path(__file__).parent / "../../../shared/data"
    data = (
        Path(os.environ.get("CREDAX_DATA", beside_checkout)).resolve()
        / "2wikimultihopqa"
    )

    config = default_config()
    config.task = "qa"
    config.task_options = {
        "train_files": [str(data / "train.json.gz")],
        "eval_files": [str(data / "dev.json")],
        "max_searches": 3,
        "top_k": 2,
        "passage_tokens": 56,
        "max_action_tokens": 32,
    }
    config.model.pretrained = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.model.lora_rank = 16
    config.micro_batch_size = 1

    config.warm_start.steps = 60
    config.warm_start.batch_size = 4
    config.warm_start.checkpoint_every = 10
    config.warm_start.optimizer.update(
        learning_rate=1e-3, warmup_steps=4, decay_steps=60
    )

    config.method = "lapo"
    config.steps = 5
    config.batch_size = 3
    config.group_size = 5
    config.checkpoint_every = 1
    config.optimizer.update(learning_rate=5e-5, warmup_steps=0)
    config.loss.update(kl_weight=0.001, entropy_weight=0.001)

    config.eval.update(every=50, episodes=132, batch_size=12, temperature=0.0)
    return config
