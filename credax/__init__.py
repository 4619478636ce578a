"""Credit assignment for language-model agents: which turn earned the reward?

The pure functions are exported here. The subpackages that need Flax and
`transformers` (`models`, `tasks`, `rollout`, `methods`, `training`) load on first use.
"""

import importlib
from types import ModuleType

from credax.credit import (
    grpo_advantages,
    lapo_advantages,
    lapo_process_credit,
    rloo_advantages,
)
from credax.games import Attribution, leave_one_out, shapley
from credax.losses import aggregation_weights, clipped_surrogate, kl_penalty
from credax.trajectory import Tokens, Trajectory

__version__ = "0.1.0"

__all__ = [
    "Attribution",
    "Tokens",
    "Trajectory",
    "aggregation_weights",
    "clipped_surrogate",
    "grpo_advantages",
    "kl_penalty",
    "lapo_advantages",
    "lapo_process_credit",
    "leave_one_out",
    "rloo_advantages",
    "shapley",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("models", "tasks", "rollout", "methods", "training"):
        return importlib.import_module(f"credax.{name}")
    raise AttributeError(f"module 'credax' has no attribute {name!r}")
