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
    EvidenceMeasures,
    abseeker_advantages,
    abseeker_weights,
    capf_advantages,
    coma_advantages,
    counterfactual_coalitions,
    counterfactual_shapley,
    difference_rewards,
    dr_grpo_advantages,
    gae,
    gigpo_advantages,
    grpo_advantages,
    iapo_advantages,
    igpo_advantages,
    igpo_gains,
    lapo_advantages,
    lapo_process_credit,
    monte_carlo_advantages,
    mt_grpo_advantages,
    prover_advantages,
    prover_source,
    reinforce_pp_advantages,
    reinforce_pp_baseline_advantages,
    returns_to_go,
    rloo_advantages,
    s3r1_keep,
    s3r1_recall_gains,
    scribe_rewards,
    scribe_route,
    searchart_keep,
    searchart_measures,
    spader_advantages,
    spader_rewards,
    taspo_advantages,
    taspo_shifts,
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
    "EvidenceMeasures",
    "Plan",
    "Tokens",
    "Trajectory",
    "abseeker_advantages",
    "abseeker_weights",
    "aggregation_weights",
    "bridge",
    "capf_advantages",
    "clipped_surrogate",
    "coma_advantages",
    "counterfactual_coalitions",
    "counterfactual_shapley",
    "difference_rewards",
    "dr_grpo_advantages",
    "fit_lasso",
    "gae",
    "gigpo_advantages",
    "grpo_advantages",
    "iapo_advantages",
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
    "prover_advantages",
    "prover_source",
    "reinforce_pp_advantages",
    "reinforce_pp_baseline_advantages",
    "returns_to_go",
    "rloo_advantages",
    "s3r1_keep",
    "s3r1_recall_gains",
    "sampled_shapley",
    "sampled_shapley_plan",
    "scribe_rewards",
    "scribe_route",
    "searchart_keep",
    "searchart_measures",
    "shapley",
    "shapley_plan",
    "spader_advantages",
    "spader_rewards",
    "taspo_advantages",
    "taspo_shifts",
    "turn_rloo_advantages",
    "whiten",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("models", "tasks", "judges", "rollout", "methods", "training", "audit"):
        return importlib.import_module(f"credax.{name}")
    raise AttributeError(f"module 'credax' has no attribute {name!r}")
