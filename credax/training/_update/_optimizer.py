"""The optimiser's step, an array at a time and in place."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.devices import split_weights
from credax.models import Params
from credax.training._config import OptimizerConfig

_MAX_SKIPPED = 10


class LearnerState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    skipped: jax.Array  # Steps in a row that were not finite.


class Optimizer(NamedTuple):
    """AdamW after clipping; or, if `plain`, SGD unclipped."""

    config: OptimizerConfig
    plain: bool = False

    def init(self, params: Params) -> LearnerState:
        moments = self.transformation().init(params)
        return split_weights(LearnerState(params, moments, jnp.int32(0)))

    def descend(
        self,
        state: LearnerState,
        gradients: Params,
        pace: float = 1.0,
        moving: Params | None = None,
        taken: Params | None = None,
    ) -> tuple[LearnerState, dict[str, jax.Array]]:
        """Takes a step, unless the gradient is not finite. It uses up `state`.

        `pace` scales the learning rate, so that a sweep compiles once. An array that
        `moving` marks False stays as it is, and so do its moments. `taken` has the
        steps that each array has had, where some have had fewer than the state counts.
        """
        norm = jnp.sqrt(sum(_squares(gradients[name]) for name in sorted(gradients)))
        # The optimiser's state is its counts, and moments that are named as the arrays.
        parts, structure = jax.tree.flatten(state.optimizer, _is_named)
        params, moments, counts = {}, {}, parts
        shared = [None if _is_named(part) else part for part in parts]
        for name, array in state.params.items():
            own = [part[name] if _is_named(part) else None for part in parts]
            moves = moving[name] if moving else True
            given = gradients[name], norm, pace, moves, taken[name] if taken else None
            params[name], moments[name], counts = _step(
                self, structure, array, own, shared, *given
            )
        parts = [
            {name: moments[name][i] for name in params} if count is None else count
            for i, count in enumerate(counts)
        ]
        skipped = jnp.where(jnp.isfinite(norm), 0, state.skipped + 1)
        state = LearnerState(params, jax.tree.unflatten(structure, parts), skipped)
        return state, {"grad_norm": norm, "skipped": skipped > 0}

    def transformation(self, norm: ArrayLike = 0.0) -> optax.GradientTransformation:
        """Returns the update for any part of a gradient whose whole has `norm`."""
        config = self.config
        if self.plain:
            decay = optax.add_decayed_weights(config.weight_decay)
            return optax.chain(decay, optax.sgd(self._learning_rate))
        return optax.chain(
            optax.scale(config.max_grad_norm / jnp.maximum(norm, config.max_grad_norm)),
            optax.adamw(self._learning_rate, weight_decay=config.weight_decay),
        )

    def _learning_rate(self, count: ArrayLike) -> ArrayLike:
        config = self.config
        assert config.learning_rate is not None  # `with_rates` has set it.
        peak, steps = config.learning_rate, config.warmup_steps
        rate = optax.linear_schedule(peak / (steps + 1), peak, steps)(count)
        if not config.decay_steps:
            return rate
        return rate * optax.cosine_decay_schedule(
            1, config.decay_steps, config.final_fraction
        )(count)


def check_progress(state: LearnerState, step: int) -> None:
    if state.skipped >= _MAX_SKIPPED:
        raise InputError(
            f"stopped at step {step}: {_MAX_SKIPPED} updates in a row were not "
            "finite, and none was applied; check the rewards and the learning rate"
        )


def _is_named(node: Any) -> bool:
    return isinstance(node, dict)


@jax.jit
def _squares(gradient: jax.Array) -> jax.Array:
    return jnp.square(gradient).sum()


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnames=("array", "moments"))
def _step(
    optimizer: Optimizer,
    structure: Any,
    array: jax.Array,
    moments: list[Any],
    counts: list[Any],
    gradient: jax.Array,
    norm: jax.Array,
    pace: float,
    moves: ArrayLike,
    taken: jax.Array | None,
) -> tuple[jax.Array, list[Any], list[Any]]:
    """`moments` and `counts` each have None where the other has a part of the state."""
    own = counts if taken is None else jax.tree.map(lambda x: x.clip(max=taken), counts)
    old = [c if m is None else m for m, c in zip(moments, own, strict=True)]
    update, state = optimizer.transformation(norm).update(
        gradient, structure.unflatten(old), array
    )
    finite = jnp.isfinite(norm)
    array = jnp.where(finite & moves, array + pace * update, array)
    moments = [
        None if x is None else jnp.where(finite & moves, new, x)
        for x, new in zip(moments, jax.tree.leaves(state), strict=True)
    ]
    return split_weights((array, moments, jax.tree.map(lambda x: x + finite, counts)))
