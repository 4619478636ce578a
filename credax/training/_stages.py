"""Lets the runs of one process share what they have traced and compiled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from credax._core.code import is_built_in
from credax.judges import ExactJudge, Judge


def compiled(function: Callable[..., Any], *depends_on: object) -> Callable[..., Any]:
    """`jax.jit`, or an earlier one of this function with equal things to depend on.

    Nothing is shared that may read a file or a global, as a user's own class may.
    """
    inner = (getattr(x, name, None) for x in depends_on for name in ("shape", "_inner"))
    if not all(map(_is_told_by_options, (*depends_on, *inner))):
        return jax.jit(function)
    slot = _slot(function.__qualname__, repr(depends_on))
    return slot.setdefault("jitted", jax.jit(function))


def _is_told_by_options(part: object) -> bool:
    if part is None or isinstance(part, Judge):
        return part is None or type(part) is ExactJudge
    return dataclasses.is_dataclass(part) and is_built_in(type(part))


@functools.lru_cache(maxsize=64)
def _slot(name: str, description: str) -> dict[str, Callable[..., Any]]:
    return {}
