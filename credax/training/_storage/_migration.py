"""Keeps a run of an earlier format on the defaults that it began with."""

from typing import Any

from credax.training._config import AUTO, Config, get_at, set_at

FORMAT_VERSION = 2
_FORMAT_1_DEFAULTS = {
    "optimizer.learning_rate": 3e-4,
    "warm_start.optimizer.learning_rate": 3e-3,
    "method_options.learning_rate": 1e-3,
    "method_options.options.learning_rate": 1e-3,  # Of a shuffled critic.
    "method_options.options.label": "useful",  # Of a shuffled oracle.
    "loss.aggregation": "token_mean",
    "loss.ratio": "token",
    "judge_options.temperature": 0.0,
    "judge_options.max_tokens": 1024,
    "task_options.held_out_share": 0.0,
}
_CRITICS = (
    "ppo",
    "counterfactual_shapley",
    "c3",
    "dac",
    "marginal_pg",
    "masked_critic",
)


def migrated(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """A stored config, with what it left unsaid and today's defaults would change."""
    if version > 1:
        return stored
    unsaid = ["loss.ratio"]
    if stored.get("task") == "tools":
        unsaid.append("task_options.held_out_share")
    if get_at(stored, "method_options.method") in _CRITICS:
        unsaid.append("method_options.options.learning_rate")
    if get_at(stored, "method_options.method") == "oracle":
        unsaid.append("method_options.options.label")
    for name in unsaid:
        if get_at(stored, name) is None:
            stored = set_at(stored, name.split("."), _FORMAT_1_DEFAULTS[name])
    return stored


def earlier_defaults(config: Config, stored: Config, version: int) -> dict[str, Any]:
    """What `config` leaves unset, where the stored run has its own format's default."""
    # A warm start's own `OptimizerConfig` had the updates' default.
    defaults = [
        *_FORMAT_1_DEFAULTS.items(),
        ("warm_start.optimizer.learning_rate", 3e-4),
        *[("method_options.label", "useful")] * (stored.method == "oracle"),
    ]
    return {
        name: default
        for name, default in defaults * (version == 1)
        if get_at(config, name) in (None, AUTO) and get_at(stored, name) == default
    }
