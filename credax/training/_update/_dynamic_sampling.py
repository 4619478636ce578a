"""DAPO's dynamic sampling: groups whose rewards tie give way to groups that differ."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from credax.tasks import Task
from credax.training._update._backend import Backend
from credax.training._update._experience import Collected, played_metrics, tied
from credax.trajectory import concatenate

_STREAM = 4  # The trainer has the keys before it.


def replace_tied(
    key: jax.Array,
    draw: Callable[[jax.Array, jax.Array], Collected],
    problems: jax.Array,
    task: Task,
    pool: jax.Array | None,
    *,
    rounds: int,
    backend: Backend,
) -> Collected:
    """Draws a batch, and up to `rounds` more while it still has tied groups.

    `draw` takes a key and problems. Every round plays a whole batch, so that no shape
    changes. A tied group for which no other is found stays.
    """
    first = draw(key, problems)
    if not rounds:
        return first

    def goes_on(carry: tuple[int, Collected]) -> jax.Array:
        return tied(carry[1].trajectory).any() & (carry[0] < rounds)

    def again(carry: tuple[int, Collected]) -> tuple[int, Collected]:
        done, kept = carry
        round_key = jax.random.fold_in(jax.random.fold_in(key, _STREAM), done)
        play_key, problem_key = jax.random.split(round_key)
        fresh = draw(play_key, _fresh_problems(problem_key, problems, task, pool))
        return done + 1, _filled(kept, fresh)

    last = backend.while_loop(goes_on, again, (0, first))[1]
    replaced = tied(first.trajectory) & ~tied(last.trajectory)
    metrics = played_metrics(task, first.trajectory)
    return last._replace(first_draw=metrics | {"replaced_groups": replaced.mean()})


def _fresh_problems(
    key: jax.Array, like: jax.Array, task: Task, pool: jax.Array | None
) -> jax.Array:
    if (size := task.spec.num_problems) is None:
        return like  # The task invents its problems from the key.
    chances = None if pool is None else pool / pool.sum()
    return jax.random.choice(key, size, like.shape, p=chances).astype(like.dtype)


def _filled(kept: Collected, fresh: Collected) -> Collected:
    """The nth tied group gives way to the nth fresh one that is not tied."""
    vacant, useless = tied(kept.trajectory), tied(fresh.trajectory)
    rank = vacant.cumsum() - 1
    rows = jnp.where(
        vacant & (rank < (~useless).sum()),
        len(vacant) + jnp.argsort(useless, stable=True)[rank],
        jnp.arange(len(vacant)),
    )
    return kept._replace(
        problems=jnp.concatenate([kept.problems, fresh.problems])[rows],
        trajectory=concatenate([kept.trajectory, fresh.trajectory], 0)[rows],
        tokens=_summed(kept.tokens, fresh.tokens),
        judge_counts=_summed(kept.judge_counts, fresh.judge_counts),
    )


def _summed(
    first: dict[str, jax.Array], second: dict[str, jax.Array]
) -> dict[str, jax.Array]:
    return first | {name: first.get(name, 0) + x for name, x in second.items()}
