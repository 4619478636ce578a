"""The defaults that depend on the model or the method."""

import dataclasses
from typing import Any, NamedTuple

from credax._core.options import find_class
from credax.methods import METHODS, Method, Shuffled, has_critic_rate
from credax.training._config import Config, ModelConfig, OptimizerConfig


class _Rates(NamedTuple):
    warm_start: float
    update: float
    critic: float


_FROM_SCRATCH = _Rates(3e-3, 3e-4, 1e-3)
# Adapters want about ten times the rate of all weights.
_LORA = _Rates(1e-4, 1e-5, 1e-4)
_ALL_WEIGHTS = _Rates(1e-5, 1e-6, 1e-5)


def with_rates(config: Config) -> Config:
    """Sets each learning rate that is not set."""
    rates, warm = _rates(config.model), config.warm_start
    return dataclasses.replace(
        config,
        optimizer=_at(config.optimizer, rates.update),
        warm_start=dataclasses.replace(
            warm, optimizer=_at(warm.optimizer, rates.warm_start)
        ),
    )


def with_critic_rate(
    method: str, options: dict[str, Any], model: ModelConfig
) -> dict[str, Any]:
    """A method's options, with the rate of its critic if it has one."""
    cls = find_class("method", method, METHODS, Method)
    if cls is Shuffled and model.pretrained:
        inner, given = (
            options.get("method", Shuffled.method),
            options.get("options", {}),
        )
        if isinstance(inner, str) and isinstance(given, dict):
            return options | {"options": with_critic_rate(inner, given, model)}
    if has_critic_rate(cls):
        return {"learning_rate": _rates(model).critic} | options
    return options


def _rates(model: ModelConfig) -> _Rates:
    if model.head_only or not model.pretrained:
        return _FROM_SCRATCH
    return _LORA if model.lora_rank else _ALL_WEIGHTS


def _at(optimizer: OptimizerConfig, rate: float) -> OptimizerConfig:
    given = optimizer.learning_rate
    return dataclasses.replace(
        optimizer, learning_rate=rate if given is None else given
    )
