"""GRPO teaches SmolLM2-135M two-hop search, on real 2WikiMultihopQA questions.

The warm start teaches only the form of an episode: it is the shortest after which most
sampled episodes search twice and then answer.
"""

from cpu_setting import SMOL
from ml_collections import ConfigDict
from two_hops import TOP_K, two_hop_files

from credax.cli import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.update(task="qa", method="grpo", steps=40, batch_size=4, group_size=8)
    config.task_options = two_hop_files() | {
        "protocol": "lines",
        "max_searches": 2,
        "top_k": TOP_K,
        "passage_tokens": 64,
        "max_action_tokens": 16,
    }
    config.model.update(pretrained=SMOL, freeze_embeddings=True)
    config.warm_start.update(steps=4, batch_size=2)
    config.warm_start.optimizer.update(learning_rate=1e-4, warmup_steps=0)
    config.optimizer.update(learning_rate=2e-5, warmup_steps=0, decay_steps=80)
    config.checkpoint_every = 20
    config.loss.kl_weight = 0.0
    config.eval.update(every=20, temperature=0.0)
    return config
