"""Runs a transformer from the host, a layer at a time.

One layer is compiled and called for each. So a deep model compiles as fast as a shallow
one, which makes many shapes affordable, and what is held between layers is explicit.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx

from credax._core.devices import replicated, split_rows, split_weights
from credax.models._attention import KeyValues
from credax.models._config import TransformerConfig
from credax.models._layouts import InPool, Uncached
from credax.models._parameters import Params, narrowed
from credax.models._transformer import Transformer

# Takes the model (with only this stage's weights), the input, and constants.
Function = Callable[[Transformer, Any, Any], Any]

_PRODUCTS = jax.checkpoint_policies.dots_with_no_batch_dims_saveable


@dataclasses.dataclass(frozen=True, eq=False)
class Skeleton:
    """A model without arrays. It hashes by identity, which keeps a call cheap."""

    structure: Any
    names: tuple[str, ...]

    def model(self, weights: Params) -> Transformer:
        return self.structure.unflatten([weights.get(name) for name in self.names])


@functools.cache
def _skeleton(structure: Any, names: tuple[str, ...]) -> Skeleton:
    """Keeps only the first layer, since every trace builds the model anew."""
    model = structure.unflatten(names)
    model.layers = nnx.List([model.layers[0]])
    kept, structure = jax.tree.flatten(model)
    return Skeleton(structure, tuple(kept))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Saved:
    """A pullback without its stage's inputs, which a program would copy."""

    arrays: list[jax.Array]
    structure: Any = dataclasses.field(metadata={"static": True})
    sources: tuple[int | None, ...] = dataclasses.field(metadata={"static": True})


class Stage(NamedTuple):
    """The embedding, a layer or the head. Each layer has layer 0's names."""

    skeleton: Skeleton
    weights: Params
    names: dict[str, str]  # What the model calls them.

    def run(self, function: Function, x: Any, given: Any) -> Any:
        return _run(self.skeleton, function, self.weights, x, given)

    def run_in_pool(
        self, x: jax.Array, layout: InPool, pool: KeyValues
    ) -> tuple[jax.Array, KeyValues]:
        """Uses up the `pool` that it is given."""
        return in_pool(self.skeleton, self.weights, x, layout, pool)

    def split(self, wanted: Collection[str]) -> tuple[Params, Params]:
        """The arrays whose gradient is wanted, and the others."""
        trained = {n: x for n, x in self.weights.items() if self.names[n] in wanted}
        return trained, {n: x for n, x in self.weights.items() if n not in trained}

    def record(
        self,
        function: Function,
        x: Any,
        given: Any,
        wanted: Collection[str],
        remat: bool,
    ) -> tuple[Any, Callable[[Any, Params], Any]]:
        """The output, and its backward pass for the `wanted` arrays.

        That pass takes the output's cotangent and the gradients so far, adds to those
        in place, and returns the cotangent of `x`. With `remat` it computes everything
        again; without, all but the products with weights.
        """
        trained, frozen = self.split(wanted)
        inputs = trained, x, frozen, given
        y, saved = _forward(self.skeleton, function, remat, inputs)

        def backward(cotangent: Any, totals: Params) -> Any:
            sums = {own: totals[self.names[own]] for own in trained}
            dx, sums = _backward(saved, inputs, cotangent, sums)
            totals.update({self.names[own]: total for own, total in sums.items()})
            return dx

        return y, backward


class Layerwise(NamedTuple):
    config: TransformerConfig
    embedding: Stage
    layers: list[Stage]
    head: Stage

    @classmethod
    def of(cls, model: Transformer, *, narrow: bool = False) -> Self:
        """`narrow` casts the kernels once, for a model that is run many times."""
        leaves, structure = jax.tree.flatten_with_path(model)
        arrays = {
            jax.tree_util.keystr(path[:-1], simple=True, separator="/"): array
            for path, array in leaves
        }
        skeleton = _skeleton(structure, tuple(arrays))
        if narrow:
            arrays = narrowed(arrays, model.config.dtype)

        def stage(*prefixes: str, alias: str = "") -> Stage:
            names = {
                name.replace(prefixes[0], alias or prefixes[0], 1): name
                for name in arrays
                if name.startswith(prefixes)
            }
            return Stage(skeleton, {own: arrays[n] for own, n in names.items()}, names)

        layers = [
            stage(f"layers/{index}/", alias="layers/0/")
            for index in range(model.config.num_layers)
        ]
        table = "embed_tokens/" if model.config.tied_head else "lm_head/"
        return cls(model.config, stage("embed_tokens/"), layers, stage("norm/", table))

    @property
    def weights(self) -> Params:
        """Returns all arrays, under the model's own names."""
        stages = self.embedding, *self.layers, self.head
        return {x.names[own]: array for x in stages for own, array in x.weights.items()}

    def holding(self, weights: Params) -> Self:
        """Returns a copy with other arrays, such as those on another device."""

        def held(stage: Stage) -> Stage:
            return stage._replace(
                weights={k: weights[x] for k, x in stage.names.items()}
            )

        layers = list(map(held, self.layers))
        return type(self)(self.config, held(self.embedding), layers, held(self.head))


def embed(model: Transformer, _: None, tokens: jax.Array) -> jax.Array:
    return model._embed(tokens)


def layer(model: Transformer, x: jax.Array, layout: Uncached) -> jax.Array:
    return split_rows(model.layers[0](split_rows(x, axes=2), layout, None)[0], axes=2)


@jax.jit
def take(x: jax.Array, places: jax.Array) -> jax.Array:
    """Some of the hidden states `[lanes, L, width]`, counted through the lanes."""
    return split_rows(x.reshape(-1, x.shape[-1])[places])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    skeleton: Skeleton, function: Function, weights: Params, x: Any, given: Any
) -> Any:
    return function(skeleton.model(weights), x, given)


def _in_pool(
    skeleton: Skeleton, weights: Params, x: jax.Array, layout: InPool, pool: KeyValues
) -> tuple[jax.Array, KeyValues]:
    x, pool = skeleton.model(weights).layers[0](split_rows(x, axes=2), layout, pool)
    return split_rows(x, axes=2), replicated(pool)


in_pool = jax.jit(_in_pool, static_argnums=0, donate_argnames="pool")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(
    skeleton: Skeleton, function: Function, remat: bool, inputs: tuple[Any, ...]
) -> tuple[Any, _Saved]:
    def run(trained: Params, x: Any, frozen: Params, given: Any) -> Any:
        return function(skeleton.model(trained | frozen), x, given)

    run = jax.checkpoint(run, prevent_cse=False, policy=None if remat else _PRODUCTS)
    y, pullback = jax.vjp(lambda *moving: run(*moving, *inputs[2:]), *inputs[:2])
    places = {id(leaf): place for place, leaf in enumerate(jax.tree.leaves(inputs))}
    leaves, structure = jax.tree.flatten(pullback)
    own = [leaf for leaf in leaves if id(leaf) not in places]
    return y, _Saved(own, structure, tuple(places.get(id(leaf)) for leaf in leaves))


@functools.partial(jax.jit, donate_argnames="sums")
def _backward(
    saved: _Saved, inputs: tuple[Any, ...], cotangent: Any, sums: Params
) -> tuple[Any, Params]:
    given, own = jax.tree.leaves(inputs), iter(saved.arrays)
    leaves = [next(own) if place is None else given[place] for place in saved.sources]
    gradients, dx = saved.structure.unflatten(leaves)(cotangent)
    return split_rows(dx, axes=2), split_weights(jax.tree.map(jnp.add, sums, gradients))
