"""The long settings, which `pilot.py` chose."""

from credax.training import (
    Config,
    EvalConfig,
    ModelConfig,
    OptimizerConfig,
    WarmStartConfig,
)
from experiments.tables._design import Setting

CORRIDOR = Setting(
    name="corridor",
    config=Config(
        task="corridor",
        method="grpo",
        steps=300,
        batch_size=4,
        model=ModelConfig(width=32, num_heads=2, num_kv_heads=1, mlp_width=64),
        warm_start=WarmStartConfig(steps=200, batch_size=32),
        optimizer=OptimizerConfig(warmup_steps=0),
        eval=EvalConfig(every=20, episodes=256, batch_size=256),
    ),
    token_budget=460_800,
    learning_rates=(1e-3, 2e-3, 4e-3),
    tuning_seeds=(100, 101),
    seeds=tuple(range(10)),
)
LONG_HOPS = CORRIDOR
