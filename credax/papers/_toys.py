"""The token tasks on which the papers' claims are tried, and their shared arms."""

import dataclasses
from typing import Any

from credax.audit import DEFAULT_CONFIG
from credax.papers._design import Arm, Audit, Setting
from credax.training import Config, EvalConfig, OptimizerConfig, WarmStartConfig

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
    """Returns the `hops` setting with a paper's options, on half the seeds."""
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
SCRIPTED_GIGPO = Arm(  # As its authors' scripts run it.
    "gigpo", "GiGPO", "gigpo", {"divide_by_std": True, "count_turns": True}
)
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


def small_setting(
    task: str, token_budget: int, watched: dict[str, str], **changes: Any
) -> Setting:
    """Named after its task. The budget is about what the baseline spends."""
    config = Config(
        task=task,
        method="grpo",
        steps=40,
        batch_size=4,
        warm_start=WarmStartConfig(steps=600, batch_size=32),
        optimizer=OptimizerConfig(warmup_steps=0),
        eval=EvalConfig(every=20, episodes=512, batch_size=512),
    )
    return Setting(
        name=task,
        config=dataclasses.replace(config, **changes),
        token_budget=token_budget,
        learning_rates=(5e-4, 1e-3, 2e-3),
        tuning_seeds=(100, 101, 102),
        seeds=tuple(range(10)),
        watched=watched,
    )


def crew_setting(
    name: str,
    options: dict[str, Any],
    token_budget: int,
    watched: dict[str, str],
    *,
    agents: bool = False,
) -> Setting:
    setting = small_setting("crew", token_budget, watched, task_options=options)
    held_out = dataclasses.replace(setting.config.eval, agents=agents)
    config = dataclasses.replace(setting.config, eval=held_out)
    return dataclasses.replace(setting, name=name, config=config)


def crew_audit(team: str, arms: tuple[Arm, ...], **team_options: Any) -> Audit:
    """Audits a team on a code of one binary digit, which can be enumerated."""
    options = {"num_slots": 1, "num_digits": 2, "sloppiness": 0.3, "laziness": 0.3}
    config = dataclasses.replace(
        DEFAULT_CONFIG,
        task="crew",
        method="grpo",
        task_options=options | {"team": team, "team_options": team_options},
        warm_start=WarmStartConfig(steps=200, batch_size=32),
    )
    return Audit(config, arms)


SHARES = {"eval/harmful_share": "Harmful turns", "eval/idle_share": "Idle turns"}
PLANTED = crew_setting(
    "crew",
    {"num_slots": 2, "planted": ("redundant", "saboteur")},
    token_budget=41_000,
    watched=SHARES,
)

SHARED = Arm("grpo", "Shared reward", "grpo")
SHARED_RAW = Arm("rloo", "Shared reward, not standardised", "rloo")
SHARP = Arm("sharp", "SHARP", "sharp")
BLAME = Arm("reward_and_blame", "Reward and blame", "reward_and_blame")
C3 = Arm("c3", "C3", "c3", {"fan_outs": (2, 1, 2, 2, 1)})
