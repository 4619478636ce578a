"""Splits a model into what is trained and what stays frozen."""

import dataclasses
import hashlib
import re
from collections.abc import Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from credax._core.devices import replicated
from credax.models._transformer import Transformer

# Arrays by plain names such as `layers/0/mlp/up_proj/kernel`. Checkpoints store these
# names, which do not depend on Flax's internals.
Params = dict[str, jax.Array]

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Backbone:
    """A model without its trainable arrays. Pass it to `jit`; don't close over it."""

    frozen: Params
    graph: Any = dataclasses.field(metadata={"static": True})
    paths: tuple[tuple[Any, ...], ...] = dataclasses.field(metadata={"static": True})

    def model(self, params: Params) -> Transformer:
        arrays = self.frozen | params
        state = nnx.from_flat_state({path: arrays[_name(path)] for path in self.paths})
        return nnx.merge(self.graph, state)


def split_model(
    model: Transformer, *, head_only: bool = False, freeze_embeddings: bool = False
) -> tuple[Backbone, Params]:
    """Trains any score head, and the adapters or else everything; in float32."""
    graph, state = nnx.split(model)
    variables = dict(nnx.to_flat_state(state))
    has_adapters = any(isinstance(v, nnx.LoRAParam) for v in variables.values())
    frozen, params = {}, {}
    for path, variable in variables.items():
        base = has_adapters and not isinstance(variable, nnx.LoRAParam)
        base |= freeze_embeddings and path[0] in ("embed_tokens", "lm_head")
        if (base or head_only) and path[0] != "score":
            frozen[_name(path)] = variable[...]
        else:
            params[_name(path)] = variable[...].astype(jnp.float32)
    return Backbone(frozen, graph, tuple(variables)), params


def with_own_copies(params: Params, roles: Collection[int]) -> Params:
    """Adds a copy of every array for each role, named like `role1/norm/weight`."""
    return params | {
        f"role{role}/{name}": x.copy() for role in roles for name, x in params.items()
    }


def narrowed(params: Params, dtype: str) -> Params:
    """Casts the kernels to the dtype that they multiply in; no output changes."""
    return {
        name: x.astype(dtype) if name.endswith("/kernel") else x
        for name, x in params.items()
    }


def with_frozen(state: T, frozen: Params) -> T:
    """Lends these arrays to each `Backbone` in a method's state, which stores none."""

    def is_backbone(node: Any) -> bool:
        return isinstance(node, Backbone)

    return jax.tree.map(
        lambda x: dataclasses.replace(x, frozen=frozen) if is_backbone(x) else x,
        state,
        is_leaf=is_backbone,
    )


def owner(name: str) -> int | None:
    """The role whose own copy an array is; None for a shared one."""
    return int(match[1]) if (match := re.match(r"role(\d+)/", name)) else None


def own_copies(params: Params) -> dict[int, Params]:
    """The copies by role, under the arrays' plain names."""
    copies: dict[int, Params] = {}
    for name, array in params.items():
        if (role := owner(name)) is not None:
            copies.setdefault(role, {})[name.partition("/")[2]] = array
    return copies


def digest(params: Params) -> str:
    """Tells sets of weights apart by the first row of each array."""
    hasher = hashlib.sha256()
    for name in sorted(params):
        hasher.update(np.asarray(replicated(jnp.atleast_2d(params[name])[0])).tobytes())
    return hasher.hexdigest()


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))
