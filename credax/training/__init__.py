"""Training runs: their config, the loop, and what they leave in a work folder."""

from credax.training._config import (
    Config,
    EvalConfig,
    LossConfig,
    MeshConfig,
    ModelConfig,
    OptimizerConfig,
    RolesConfig,
    WarmStartConfig,
)
from credax.training._loop import train
from credax.training._run import Run, load_run

__all__ = [
    "Config",
    "EvalConfig",
    "LossConfig",
    "MeshConfig",
    "ModelConfig",
    "OptimizerConfig",
    "RolesConfig",
    "Run",
    "WarmStartConfig",
    "load_run",
    "train",
]
