"""The rules: arrays in, advantages out."""

from credax.credit._agents import coma_advantages, difference_rewards
from credax.credit._gigpo import gigpo_advantages
from credax.credit._group import dr_grpo_advantages, grpo_advantages, rloo_advantages
from credax.credit._igpo import igpo_advantages, igpo_gains
from credax.credit._lapo import lapo_advantages, lapo_process_credit
from credax.credit._monte_carlo import monte_carlo_advantages
from credax.credit._mt_grpo import mt_grpo_advantages
from credax.credit._reinforce import (
    reinforce_pp_advantages,
    reinforce_pp_baseline_advantages,
    whiten,
)
from credax.credit._returns import GAE, gae, returns_to_go
from credax.credit._turn_rloo import turn_rloo_advantages

__all__ = [
    "GAE",
    "coma_advantages",
    "difference_rewards",
    "dr_grpo_advantages",
    "gae",
    "gigpo_advantages",
    "grpo_advantages",
    "igpo_advantages",
    "igpo_gains",
    "lapo_advantages",
    "lapo_process_credit",
    "monte_carlo_advantages",
    "mt_grpo_advantages",
    "reinforce_pp_advantages",
    "reinforce_pp_baseline_advantages",
    "returns_to_go",
    "rloo_advantages",
    "turn_rloo_advantages",
    "whiten",
]
