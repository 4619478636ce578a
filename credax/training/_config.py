"""Every option of a training run, with its default.

A default that changes needs an entry in `_storage/_migration.py`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.options import Free, from_mapping
from credax.losses import AGGREGATIONS, KL_ESTIMATORS, RATIOS
from credax.models import DTYPES

AUTO = "auto"


T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The policy: a pretrained checkpoint, or a new transformer of the given sizes.

    A pretrained model on an accelerator defaults to bfloat16, with `remat` and
    `fused_attention`. Trained weights and log-probabilities are always float32.

    Attributes:
        pretrained: A hub name or a folder; empty makes a new model.
        keep_layers: Above 0, a pretrained model keeps only this many of its first
            layers, as a cheap stand-in.
        width: Of a new model, as are the next four.
        num_layers: Transformer blocks.
        num_heads: Attention heads.
        num_kv_heads: Heads of keys and values.
        mlp_width: The hidden size of a block's MLP.
        lora_rank: Above 0, only adapters on every projection are trained.
        lora_alpha: Adapters are scaled by `lora_alpha / lora_rank`; by default by 1.
        dtype: `float32` or `bfloat16`, for activations and frozen weights.
        remat: Whether each block is computed again in the backward pass.
        score_head: Adds a trained linear head that scores tokens, for a reward model.
        head_only: Trains that head and nothing else of a pretrained model.
        freeze_embeddings: Leaves the embeddings and the output head as they are.
        fused_attention: Whether prompts and the loss use JAX's own attention.
    """

    pretrained: str = ""
    keep_layers: int = 0
    width: int = 64
    num_layers: int = 2
    num_heads: int = 4
    num_kv_heads: int = 2
    mlp_width: int = 128
    lora_rank: int = 0
    lora_alpha: float | None = None
    dtype: str = AUTO
    remat: Free[bool | None] = None
    score_head: bool = False
    head_only: bool = False
    freeze_embeddings: bool = False
    fused_attention: Free[bool | None] = None

    def __post_init__(self) -> None:
        check_fields(self, "model.", width=2, num_layers=1, mlp_width=1, lora_rank=0)
        check_fields(self, "model.", num_heads=1, num_kv_heads=1, keep_layers=0)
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
        if self.keep_layers and not self.pretrained:
            raise InputError(
                "model.keep_layers needs a model.pretrained; a new model has "
                "model.num_layers"
            )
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
    """AdamW after clipping. The schedule's horizon is apart from the run's length.

    Attributes:
        learning_rate: The peak, at most 1; by default it suits the model.
        warmup_steps: Optimiser steps of linear warm-up.
        decay_steps: The horizon of a cosine decay; 0 is none.
        final_fraction: The share of the peak at which the decay ends.
        weight_decay: On all trained arrays.
        max_grad_norm: The gradient is clipped to this norm.
    """

    learning_rate: float | None = None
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
    """The clipped surrogate, and what is added to it.

    Attributes:
        aggregation: `token_mean`, `sequence_mean`, `sequence_sum` or `constant`. `auto`
            takes that of the method's paper, or else the first.
        clip_low: How far the ratio may fall.
        clip_high: How far it may rise.
        dual_clip: Caps the loss of a negative advantage at this multiple of it.
        ratio: `token`; `sequence` for GSPO's, over a whole episode, which wants clips
            near 3e-4; or `trace` for SHARP's, over one context. `auto` as above.
        kl_weight: Of the KL term, to the policy as the warm start left it.
        kl_estimator: `k1`, `k2` or `k3`.
        kl_times_ratio: Whether the KL term is multiplied by the importance ratio.
        kl_reward_weight: Of `k1`, taken out of each turn's reward before credit.
        entropy_weight: Of the entropy bonus.
    """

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
    """Which of a team's roles share weights, and which are trained when.

    Attributes:
        own: The numbers of the roles that have their own trainable weights.
        frozen: Those of the roles that stay as the warm start left them.
        alternate: Trains one role at a time, for this many updates; 0 trains all. Adam
            and the schedule count only the steps in which a role's weights train.
    """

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
    """Supervised learning on the task's demonstrations, before any reward is used.

    Attributes:
        steps: 0 skips the warm start.
        batch_size: Demonstrations per step.
        checkpoint_every: Steps between checkpoints.
        weights: A method that weighs the demonstrations, such as `abseeker`. It takes
            `method_options` if it is also the run's method.
        optimizer: With a default learning rate of its own.
    """

    steps: int = 1500
    batch_size: int = 64
    checkpoint_every: Free[int] = 500
    weights: str = ""
    optimizer: OptimizerConfig = OptimizerConfig(warmup_steps=50)

    def __post_init__(self) -> None:
        check_fields(self, "warm_start.", steps=0, batch_size=1, checkpoint_every=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Held-out evaluation, on the same episodes each time.

    Attributes:
        every: Updates between evaluations.
        episodes: At most one for each held-out problem.
        batch_size: Episodes played together. Another size draws other samples.
        temperature: 0 is greedy.
        agents: Also replays without each agent, and reports `eval/adds/<role>`.
        sets: Several held-out sets, each evaluated on `episodes` of its own: by name,
            the `task_options` in which it differs.
    """

    every: Free[int] = 25
    episodes: int = 1024
    batch_size: Free[int] = 256
    temperature: float = 1.0
    agents: bool = False
    sets: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, "eval.", every=1, episodes=1, batch_size=1, temperature=0)
        for name, options in self.sets.items():
            if not name or "/" in name or not isinstance(options, Mapping):
                raise InputError(
                    "eval.sets must give names without a slash to dicts of task "
                    f"options; got {name!r}: {options!r:.60}"
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """Episodes are sharded over `data * fsdp` devices, and weights over `fsdp`.

    Attributes:
        data: Copies of the weights; 0 takes all the devices that `fsdp` leaves. `auto`
            takes as many as divide the batch, but only one CPU of a single process.
        fsdp: Devices that share one copy. `auto` takes the fewest on which the run
            fits.
    """

    data: Free[int | str] = AUTO
    fsdp: Free[int | str] = AUTO

    def __post_init__(self) -> None:
        for name, least in (("data", 0), ("fsdp", 1)):
            if isinstance(value := getattr(self, name), str):
                check_choice(f"mesh.{name}", value, [AUTO])
            else:
                check_range(f"mesh.{name}", value, least)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """One training run. The defaults train LAPO on `hops`, from scratch.

    Attributes:
        task: A built-in name, or `module:Class`.
        task_options: That task's options.
        method: A built-in name, or `module:Class`.
        method_options: That method's options.
        judge: A built-in name, or `module:Class`.
        judge_options: That judge's options.
        seed: Of the model, the warm start, training and evaluation.
        steps: Updates.
        batch_size: Problems per update.
        group_size: Rollouts per problem.
        dynamic_sampling: The most further batches that an update plays, to replace
            groups whose rewards all tie, as in DAPO.
        micro_batch_size: The most episodes in one gradient pass on a device; 0 leaves
            it to the engine. It does not change the gradient.
        mini_batch_size: Problems per optimiser step, as verl's `ppo_mini_batch_size`;
            0 takes the whole batch.
        epochs: Passes over each batch.
        temperature: Of sampling and of the loss. There is no top-k or top-p.
        checkpoint_every: The most updates between checkpoints.
        checkpoint_minutes: After so long, the next update that ends is checkpointed.
        keep_checkpoints: How many of the latest are kept.
        keep_best: Whether the one with the best held-out success is kept too.
        episodes_every: Updates between the groups that are saved to be read; 0 saves
            none.
    """

    task: str = "hops"
    task_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    method: str = "lapo"
    method_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    judge: str = "exact"
    judge_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    seed: int = 0
    steps: Free[int] = 300
    batch_size: int = 16
    group_size: int = 8
    dynamic_sampling: int = 0
    micro_batch_size: Free[int] = 0
    mini_batch_size: int = 0
    epochs: int = 1
    temperature: float = 1.0
    checkpoint_every: Free[int] = 50
    checkpoint_minutes: Free[float] = 15.0
    keep_checkpoints: Free[int] = 1
    keep_best: Free[bool] = True
    episodes_every: Free[int] = 10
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
        check_fields(self, mini_batch_size=0, keep_checkpoints=1, episodes_every=0)
        check_fields(self, dynamic_sampling=0)
        check_range("temperature", self.temperature, 0, strict=True)
        if self.batch_size % (self.mini_batch_size or 1):
            raise InputError(
                f"mini_batch_size ({self.mini_batch_size}) must divide batch_size "
                f"({self.batch_size})"
            )

    @property
    def mini_batches(self) -> int:
        """How many a batch is cut into."""
        return self.batch_size // (self.mini_batch_size or self.batch_size)


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """Works like `with_values`, and checks the names and types."""
    return from_mapping(Config, with_values(dataclasses.asdict(config), values))


def with_values(config: T, values: Mapping[str, Any]) -> T:
    for name, value in values.items():
        config = set_at(config, name.split("."), value)
    return config


def get_at(section: Any, name: str) -> Any:
    for part in name.split("."):
        is_mapping = isinstance(section, Mapping)
        section = section.get(part) if is_mapping else getattr(section, part, None)
    return section


def set_at(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    changed = {path[0]: set_at(get_at(section, path[0]) or {}, path[1:], value)}
    if isinstance(section, Mapping):
        return {**section, **changed}
    return dataclasses.replace(section, **changed)
