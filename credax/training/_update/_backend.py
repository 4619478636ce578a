"""The two ways to run: traced whole on padded rows, or from the host on the engine."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from credax._core.code import is_built_in
from credax.judges import ExactJudge, Judge
from credax.methods import Method
from credax.rollout import Generator, Padded, Pooled
from credax.tasks import Task
from credax.training._update._learner import Learner, PackedLearner

Function = Callable[..., Any]


class Backend(NamedTuple):
    """`Experiment.backend` chooses one for a run.

    Attributes:
        is_traced: If not, an update uses up the state that it is given.
        jit: As `jax.jit`.
        generator: Of a task, about how many episodes, and whether they are forked.
        learner: Makes one.
        while_loop: As `jax.lax.while_loop`.
        where: As `optax.tree.where`.
    """

    is_traced: bool
    jit: Callable[..., Function]
    generator: Callable[[Task, int, bool], Generator]
    learner: type[Learner]
    while_loop: Function
    where: Function

    def shared_jit(self, function: Function, *depends_on: object) -> Function:
        """Jits the function, or reuses an earlier run's with equal dependencies.

        Nothing is shared that may read a file or a global, as a user's own class may.
        """
        inner = (x._inner for x in depends_on if isinstance(x, Method))
        shapes = (x._parts for x in depends_on if isinstance(x, Task))
        parts = *depends_on, *inner, *itertools.chain(*shapes)
        if not (self.is_traced and all(map(_is_told_by_options, parts))):
            return self.jit(function)
        slot = _slot(function.__qualname__, repr(depends_on))
        return slot.setdefault("jitted", self.jit(function))


def _loop_while(goes_on: Function, body: Function, carry: Any) -> Any:
    while goes_on(carry):
        carry = body(carry)
    return carry


TRACED = Backend(
    is_traced=True,
    jit=jax.jit,
    generator=lambda *_: Padded(),
    learner=Learner,
    while_loop=jax.lax.while_loop,
    where=optax.tree.where,
)
ENGINE = Backend(
    is_traced=False,
    jit=lambda function, **_: function,
    generator=Pooled.of,
    learner=PackedLearner,
    while_loop=_loop_while,
    where=lambda is_first, first, second: first if is_first else second,
)


def _is_told_by_options(part: object) -> bool:
    if part is None or isinstance(part, Judge):
        return part is None or type(part) is ExactJudge
    return dataclasses.is_dataclass(part) and is_built_in(type(part))


@functools.lru_cache(maxsize=64)
def _slot(name: str, description: str) -> dict[str, Callable[..., Any]]:
    return {}
