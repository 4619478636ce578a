"""Keeps a run of an earlier format on the defaults that it began with."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from credax.training._config import AUTO, Config

FORMAT_VERSION = 2
_FORMAT_1_DEFAULTS = {
    "optimizer.learning_rate": 3e-4,
    "warm_start.optimizer.learning_rate": 3e-3,
    "method_options.learning_rate": 1e-3,
    "method_options.options.learning_rate": 1e-3,  # Of a shuffled critic.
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
    if _get(stored, "method_options.method") in _CRITICS:
        unsaid.append("method_options.options.learning_rate")
    for name in unsaid:
        if _get(stored, name) is None:
            stored = _set(stored, name.split("."), _FORMAT_1_DEFAULTS[name])
    return stored


def earlier_defaults(config: Config, stored: Config, version: int) -> dict[str, Any]:
    """What `config` leaves unset, where the stored run has its own format's default."""
    # A warm start's own `OptimizerConfig` had the updates' default.
    defaults = [
        *_FORMAT_1_DEFAULTS.items(),
        ("warm_start.optimizer.learning_rate", 3e-4),
    ]
    return {
        name: default
        for name, default in defaults * (version == 1)
        if _get(config, name) in (None, AUTO) and _get(stored, name) == default
    }


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    for name, value in values.items():
        config = _set(config, name.split("."), value)
    return config


def _get(section: Any, name: str) -> Any:
    for part in name.split("."):
        is_mapping = isinstance(section, Mapping)
        section = section.get(part) if is_mapping else getattr(section, part, None)
    return section


def _set(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    changed = {path[0]: _set(_get(section, path[0]) or {}, path[1:], value)}
    if isinstance(section, Mapping):
        return {**section, **changed}
    return dataclasses.replace(section, **changed)
