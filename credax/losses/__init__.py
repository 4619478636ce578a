"""Losses for policies and reward models, and the weights that aggregate them."""

from credax.losses._policy import (
    AGGREGATIONS,
    KL_ESTIMATORS,
    RATIOS,
    aggregation_weights,
    clipped_surrogate,
    kl_penalty,
    log_ratio,
)
from credax.losses._reward_model import (
    POOLINGS,
    dpo_loss,
    lca_first_error,
    lca_loss,
    lca_pool,
    step_loss,
)

__all__ = [
    "aggregation_weights",
    "clipped_surrogate",
    "dpo_loss",
    "kl_penalty",
    "lca_first_error",
    "lca_loss",
    "lca_pool",
]
