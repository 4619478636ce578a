"""A small Llama, and a task whose every episode has the same lengths."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from credax.models import Transformer, TransformerConfig
from credax.tasks import Spec, Step, Task
from credax.training import Config, ModelConfig, WarmStartConfig
from credax.trajectory import Tokens

VOCAB_SIZE = 256


def llama(layers: int, width: int) -> Transformer:
    shape = TransformerConfig(
        vocab_size=VOCAB_SIZE,
        width=width,
        num_layers=layers,
        num_heads=4,
        num_kv_heads=2,
        head_dim=width // 4,
        mlp_width=2 * width,
    )
    return Transformer(shape, rngs=nnx.Rngs(0))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evens(Task):
    """Each turn has `shown` random tokens, and pays for even ones being `written`."""

    turns: int = 1
    shown: int = 32
    written: int = 32

    @property
    def spec(self) -> Spec:
        return Spec(
            vocab_size=VOCAB_SIZE,
            max_turns=self.turns,
            max_action_tokens=self.written,
            max_length=self.turns * (self.shown + self.written),
        )

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        ids = jax.random.randint(key, (self.shown,), 0, VOCAB_SIZE)
        return Step(state=jnp.int32(0), observation=Tokens(ids, jnp.int32(self.shown)))

    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        return dataclasses.replace(
            self.reset(key, state),
            state=state + 1,
            reward=(action.ids % 2 == 0).mean(),
            done=state + 1 == self.turns,
        )


def grpo_config(folder: str, **changes: Any) -> Config:
    return Config(
        task=f"{__name__}:Evens",
        method="grpo",
        model=ModelConfig(pretrained=folder),
        warm_start=WarmStartConfig(steps=0),
        **changes,
    )
