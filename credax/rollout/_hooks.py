"""Calls a member of a user's method or judge, so that one that hangs stops the run."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from credax._core.code import is_built_in
from credax._core.functions import Worker
from credax.tasks import Task

_SECONDS = 3600

T = TypeVar("T")


def call_hook(
    task: Task,
    hook: Callable[..., T],
    *arguments: Any,
    progress: Callable[[], Any] = tuple,
) -> T:
    """Calls a hook, under its owner's `timeout`. On a token task it is only traced."""
    owner = getattr(hook, "__self__", hook)
    if task.jittable or is_built_in(type(owner)):
        return hook(*arguments)
    mesh, name = jax.sharding.get_mesh(), type(owner).__name__

    def on_the_mesh() -> T:
        with jax.set_mesh(None if mesh.empty else mesh):
            return hook(*arguments)

    worker = Worker(getattr(owner, "timeout", _SECONDS), f"{name}.timeout")
    return worker.result(worker.submit(on_the_mesh), hook.__qualname__, progress)
