"""Every option of a training run, with its default. `docs/config.md` explains them.

A default that changes needs an entry in `_storage/_migration.py`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax.losses import AGGREGATIONS, KL_ESTIMATORS, RATIOS
from credax.models import DTYPES

AUTO = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The policy: a pretrained checkpoint, or a new transformer of the given sizes."""

    pretrained: str = ""
    width: int = 64
    num_layers: int = 2
    num_heads: int = 4
    num_kv_heads: int = 2
    mlp_width: int = 128
    lora_rank: int = 0
    lora_alpha: float | None = None
    dtype: str = AUTO
    remat: bool | None = None
    score_head: bool = False
    head_only: bool = False
    freeze_embeddings: bool = False
    fused_attention: bool | None = None

    def __post_init__(self) -> None:
        check_fields(self, "model.", width=2, num_layers=1, mlp_width=1, lora_rank=0)
        check_fields(self, "model.", num_heads=1, num_kv_heads=1)
        check_choice("model.dtype", self.dtype, (AUTO, *DTYPES))
        if self.lora_alpha is not None:
            check_range("model.lora_alpha", self.lora_alpha, 0, strict=True)
        if self.width % (2 * self.num_heads):
            raise InputError(
                f"model.width ({self.width}) must be an even multiple of "
                f"model.num_heads ({self.num_heads})"
            )
        if self.lora_rank and not self.pretrained:
            raise InputError("model.lora_rank needs a model.pretrained to adapt")
        if self.freeze_embeddings and not self.pretrained:
            raise InputError("model.freeze_embeddings needs a model.pretrained")
        if self.head_only and (
            self.lora_rank or not (self.pretrained and self.score_head)
        ):
            raise InputError(
                "model.head_only needs model.pretrained and model.score_head, and no "
                "model.lora_rank"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """AdamW after clipping. The schedule's horizon is apart from the run's length."""

    learning_rate: float | None = None  # By default as suits the model.
    warmup_steps: int = 10
    decay_steps: int = 0
    final_fraction: float = 0.1
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0

    def __post_init__(self) -> None:
        for name in ("learning_rate", "weight_decay", "final_fraction"):
            check_range(f"optimizer.{name}", getattr(self, name) or 0, 0, 1)
        check_fields(self, "optimizer.", warmup_steps=0, decay_steps=0)
        check_range("optimizer.max_grad_norm", self.max_grad_norm, 0, strict=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The clipped surrogate, and what is added to it."""

    aggregation: str = AUTO
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None
    ratio: str = AUTO
    kl_weight: float = 0.05
    kl_estimator: str = "k3"
    kl_times_ratio: bool = False
    kl_reward_weight: float = 0.0
    entropy_weight: float = 0.0

    def __post_init__(self) -> None:
        check_choice("loss.aggregation", self.aggregation, (AUTO, *AGGREGATIONS))
        check_choice("loss.kl_estimator", self.kl_estimator, KL_ESTIMATORS)
        check_choice("loss.ratio", self.ratio, (AUTO, *RATIOS))
        check_range("loss.clip_low", self.clip_low, 0, 1)
        check_fields(self, "loss.", clip_high=0, entropy_weight=0)
        check_fields(self, "loss.", kl_weight=0, kl_reward_weight=0)
        if self.dual_clip is not None:
            check_range("loss.dual_clip", self.dual_clip, 1, strict=True)

    def settled(self, paper: Mapping[str, str] | None = None) -> Self:
        """What is `auto` becomes as the method's `paper` has it, or else the usual."""
        chosen = {"aggregation": "token_mean", "ratio": "token", **(paper or {})}
        unset: Any = {k: x for k, x in chosen.items() if getattr(self, k) == AUTO}
        return dataclasses.replace(self, **unset)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RolesConfig:
    """Which of a team's roles share weights, and which are trained when."""

    own: tuple[int, ...] = ()
    frozen: tuple[int, ...] = ()
    alternate: int = 0

    def __post_init__(self) -> None:
        check_fields(self, "roles.", alternate=0)
        for role in self.apart:
            check_range("a role in roles.own or roles.frozen", role, 0)

    @property
    def apart(self) -> list[int]:
        """The roles that have a copy of the trainable weights to themselves."""
        return sorted({*self.own, *self.frozen})


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarmStartConfig:
    """Supervised learning on the task's demonstrations, before any reward is used."""

    steps: int = 1500
    batch_size: int = 64
    checkpoint_every: int = 500
    weights: str = ""
    optimizer: OptimizerConfig = OptimizerConfig(warmup_steps=50)

    def __post_init__(self) -> None:
        check_fields(self, "warm_start.", steps=0, batch_size=1, checkpoint_every=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Held-out evaluation, on the same episodes each time."""

    every: int = 25
    episodes: int = 1024
    batch_size: int = 256
    temperature: float = 1.0
    agents: bool = False

    def __post_init__(self) -> None:
        check_fields(self, "eval.", every=1, episodes=1, batch_size=1, temperature=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """Episodes are dealt out over `data * fsdp` devices, and weights over `fsdp`."""

    data: int = 1
    fsdp: int = 1

    def __post_init__(self) -> None:
        check_fields(self, "mesh.", data=0, fsdp=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """One training run. The defaults train LAPO on `hops`, from scratch."""

    task: str = "hops"
    task_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    method: str = "lapo"
    method_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    judge: str = "exact"
    judge_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    seed: int = 0
    steps: int = 300
    batch_size: int = 16
    group_size: int = 8
    micro_batch_size: int = 0
    epochs: int = 1
    temperature: float = 1.0
    checkpoint_every: int = 50
    checkpoint_minutes: float = 15.0
    model: ModelConfig = ModelConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    loss: LossConfig = LossConfig()
    roles: RolesConfig = RolesConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    eval: EvalConfig = EvalConfig()
    mesh: MeshConfig = MeshConfig()

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**31 - 1)
        check_fields(self, steps=0, batch_size=1, group_size=1, micro_batch_size=0)
        check_fields(self, epochs=1, checkpoint_every=1, checkpoint_minutes=0)
        check_range("temperature", self.temperature, 0, strict=True)
        batches = {"batch_size * group_size": self.batch_size * self.group_size}
        if self.warm_start.steps:
            batches["warm_start.batch_size"] = self.warm_start.batch_size
        for name, episodes in batches.items():
            if (
                0 < self.micro_batch_size < episodes
                and episodes % self.micro_batch_size
            ):
                raise InputError(
                    f"micro_batch_size ({self.micro_batch_size}) must divide {name} "
                    f"({episodes})"
                )
