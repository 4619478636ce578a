"""The setting on `hops`, and the arms that several tables share."""

import dataclasses
from typing import Any

from credax.training import Config, EvalConfig, OptimizerConfig
from experiments.tables._design import Arm, Setting

# The budget is about what GRPO spends. The rate has no ramp, which a costly method
# would never finish.
HOPS = Setting(
    name="hops",
    config=Config(
        task_options={"min_hops": 3, "max_hops": 4, "distraction": 0.4, "haste": 0.2},
        steps=40,
        batch_size=4,
        optimizer=OptimizerConfig(warmup_steps=0),
        eval=EvalConfig(every=10, episodes=512, batch_size=512),
    ),
    token_budget=34_000,
    learning_rates=(5e-4, 1e-3, 2e-3),
    tuning_seeds=(100, 101, 102, 103, 104),
    seeds=tuple(range(20)),
)


def halved(setting: Setting) -> Setting:
    return dataclasses.replace(
        setting, tuning_seeds=setting.tuning_seeds[:3], seeds=setting.seeds[:10]
    )


def hops_with(
    name: str, options: dict[str, Any], token_budget: int, watched: dict[str, str]
) -> Setting:
    """That setting with what a paper needs, on half the seeds."""
    config = dataclasses.replace(
        HOPS.config, task_options=HOPS.config.task_options | options
    )
    return dataclasses.replace(
        halved(HOPS),
        name=name,
        config=config,
        token_budget=token_budget,
        watched=watched,
    )


GRPO = Arm("grpo", "GRPO", "grpo")
RLOO = Arm("rloo", "RLOO", "rloo")
PPO = Arm("ppo", "PPO with a critic", "ppo")
GIGPO = Arm("gigpo", "GiGPO", "gigpo")
TALLY = Arm("tally", "Tally", "tally")
DIFFERENCE = Arm("difference", "Difference rewards", "difference")
PHI_PPO = Arm("phi_ppo", "Counterfactual Shapley", "counterfactual_shapley")
IGPO = Arm("igpo", "IGPO", "igpo")
LAPO = Arm("lapo", "LAPO", "lapo")
SHAPLEY = Arm("shapley", "Shapley", "shapley")
MONTE_CARLO = Arm("monte_carlo", "Monte-Carlo steps", "monte_carlo")
DR_GRPO = Arm(
    "dr_grpo", "Dr. GRPO", "dr_grpo", changes={"loss.aggregation": "constant"}
)
ORACLE = Arm("oracle", "Oracle", "oracle")

# Of the tables on plain `hops`.
BASELINE = GRPO.at_rate(1e-3)
BASELINE_NOTE = (
    "GRPO's rate is 0.001, chosen in hindsight and in its favour. The grid's choice "
    "did worse on the reported seeds, which made every other arm look better."
)
