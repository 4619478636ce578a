"""The rules: arrays in, advantages out."""

from credax.credit._group import grpo_advantages, rloo_advantages
from credax.credit._lapo import lapo_advantages, lapo_process_credit

__all__ = [
    "grpo_advantages",
    "lapo_advantages",
    "lapo_process_credit",
    "rloo_advantages",
]
