"""Credit assignment for language-model agents: which turn earned the reward?

The pure functions are exported here. The subpackages that need Flax and
`transformers` (`models`, `tasks`, `judges`, `rollout`, `methods`, `training`, `audit`)
load on first use.
"""

import importlib
from types import ModuleType

from credax import bridge
from credax.credit import (
    GAE,
    coma_advantages,
    difference_rewards,
    dr_grpo_advantages,
    gae,
    gigpo_advantages,
    grpo_advantages,
    igpo_advantages,
    igpo_gains,
    lapo_advantages,
    lapo_process_credit,
    monte_carlo_advantages,
    mt_grpo_advantages,
    reinforce_pp_advantages,
    reinforce_pp_baseline_advantages,
    returns_to_go,
    rloo_advantages,
    turn_rloo_advantages,
    whiten,
)
from credax.games import (
    Attribution,
    Plan,
    fit_lasso,
    lasso,
    lasso_plan,
    leave_one_out,
    leave_one_out_plan,
    owen,
    owen_plan,
    pairwise_interactions,
    pairwise_interactions_plan,
    sampled_shapley,
    sampled_shapley_plan,
    shapley,
    shapley_plan,
)
from credax.losses import aggregation_weights, clipped_surrogate, kl_penalty
from credax.trajectory import Tokens, Trajectory

__version__ = "0.1.0"

__all__ = [
    "GAE",
    "Attribution",
    "Plan",
    "Tokens",
    "Trajectory",
    "aggregation_weights",
    "bridge",
    "clipped_surrogate",
    "coma_advantages",
    "difference_rewards",
    "dr_grpo_advantages",
    "fit_lasso",
    "gae",
    "gigpo_advantages",
    "grpo_advantages",
    "igpo_advantages",
    "igpo_gains",
    "kl_penalty",
    "lapo_advantages",
    "lapo_process_credit",
    "lasso",
    "lasso_plan",
    "leave_one_out",
    "leave_one_out_plan",
    "monte_carlo_advantages",
    "mt_grpo_advantages",
    "owen",
    "owen_plan",
    "pairwise_interactions",
    "pairwise_interactions_plan",
    "reinforce_pp_advantages",
    "reinforce_pp_baseline_advantages",
    "returns_to_go",
    "rloo_advantages",
    "sampled_shapley",
    "sampled_shapley_plan",
    "shapley",
    "shapley_plan",
    "turn_rloo_advantages",
    "whiten",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("models", "tasks", "judges", "rollout", "methods", "training", "audit"):
        return importlib.import_module(f"credax.{name}")
    raise AttributeError(f"module 'credax' has no attribute {name!r}")
