"""The truth about each turn of `hops`, which serves as its exact judge."""

import jax
import jax.numpy as jnp

from credax.tasks._toy._hops._rules import Rules
from credax.tasks._toy._hops._search import Result
from credax.tasks._toy._hops._state import Move, State


def labels(
    task: Rules, state: State, move: Move, result: Result
) -> dict[str, jax.Array]:
    """`state` is that before the turn."""
    answers = task.num_answers
    right = move.answered * (move.named & task._answer_places(state)).sum()
    f1 = 2 * right / (move.named.sum() + answers)
    hits = jax.lax.dynamic_slice(result.named & result.found, [state.hops], [answers])
    by_turn = move.named & (state.source == jnp.arange(task.max_searches + 1)[:, None])
    info = {
        "success": right > 0 if answers == 1 else f1,
        "answered": move.answered,
        "eligible": move.searched,
        "malformed": ~move.well_formed,
        "useful": result.useful,
        "redundant": result.found & ~result.useful,
        "misleading": result.misleading,
        "useless": move.searched & ~result.found & ~result.misleading,
        "recall": result.useful / jnp.maximum(state.hops + answers - 1, 1),
        "grade": _grade(task, state, move),
        "hits": hits,
        "uses_prompt": move.named[0],
        "uses": (by_turn & state.trusted).any(-1),
        "misled_by": (by_turn & ~state.trusted).any(-1),
    }
    if answers > 1:
        info["answer_recall"] = right / answers
        info["rare_finds"] = result.useful & hits[answers // 2 :].any()
    if task._takes_drafts:
        info["feedback"] = move.drafted
    return info


def _grade(task: Rules, state: State, move: Move) -> jax.Array:
    """Grades the move from 0 to 3, by what was done and not by how it turned out."""
    missing = (task._answer_places(state) & ~state.trusted).any()
    frontier = jnp.minimum(state.known, state.hops - 1)
    search = jnp.select(
        [missing & (move.place == frontier), move.place <= frontier],
        [3, 2],
        move.entity == state.lead,
    )
    grounded = (move.named == (task._answer_places(state) & state.trusted)).all()
    last_chance = state.searches == task.max_searches
    answer = jnp.where(grounded, 3 - (missing & ~last_chance), last_chance)
    return jnp.select([move.searched, move.answered], [search, answer], 0)
