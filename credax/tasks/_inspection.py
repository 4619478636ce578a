"""What can be asked of any task: whether it meets a need, and how a turn reads."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax._core.processes import on_first
from credax.tasks._program import Position, Program
from credax.tasks._task import Task
from credax.trajectory import Tokens, Trajectory, texts_of


def name_of(task: Task) -> str:
    return task._name


def check_needs(reader: object, task: Task, needs: Collection[str]) -> None:
    """The message names the `reader`, and quotes any of the task's `_remedies`."""
    facts = {need for need in needs if need.startswith("info.")}
    offered = task.provides | ({"fork"} if task.can_fork else set())
    if missing := sorted(set(needs) - facts - offered):
        remedies = task._remedies
        raise InputError(
            f"{reader if isinstance(reader, str) else type(reader).__name__} needs a "
            f"task with {', '.join(missing)}, which {name_of(task)} lacks"
            + "".join(f" ({remedies[need]})" for need in missing if need in remedies)
        )
    if facts:
        check_info(reader, task, *(fact.removeprefix("info.") for fact in facts))


def turn_text(task: Task, episode: Trajectory, turn: int, *, action: bool) -> str:
    """A turn's action or observation, or for turn -1 the prompt; on the host."""
    if episode.texts is not None and not action:
        return texts_of(episode.texts)[turn + 1]
    chosen = episode.token_mask & (episode.turn == turn)
    chosen &= episode.action_mask == action
    rows = zip(episode.tokens, chosen, strict=True)
    parts = [ids[mask].tolist() for ids, mask in rows if mask.any()]
    return " | ".join(
        map(task._as_text if isinstance(task, Program) else task.decode, parts)
    )


def padded_text(row: Any) -> str:
    """Decodes bytes that are padded with zeros, and may end within a character."""
    return np.asarray(row).tobytes().rstrip(b"\0").decode(errors="ignore")


def advice_of(guide: Trajectory) -> str:
    """What an analyser wrote, to be the hint in place of the guide's own actions."""
    return padded_text(guide.info["advice"][0]) if "advice" in guide.info else ""


def ask_task(task: Task, member: str, episodes: Trajectory, *more: Any) -> Any:
    """Calls a member such as `gold` with the first state of each of `[N]` episodes."""
    given = episodes.reset_key, episodes.problem, *more
    if task.jittable:
        return jax.vmap(functools.partial(ask_about, task, member))(*given)

    def each(*given: Any) -> Any:
        on_host = jax.device_get(given)
        rows = [
            ask_about(task, member, *jax.tree.map(lambda x, n=n: x[n], on_host))
            for n in range(len(episodes))
        ]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    return on_first(each, *given)


def ask_about(task: Task, member: str, key: Any, problem: Any, *more: Any) -> Any:
    """The same for one episode."""
    if task.jittable:
        return getattr(task, member)(task.reset(key, problem).state, *more)
    if isinstance(task, Program):
        return getattr(task, member)(Position(int(problem), key), *more)
    state = task._call_on_host("reset", key, problem).state
    return task._call_on_host(member, state, *more)


def check_info(reader: object, task: Task, *names: str) -> dict[str, tuple[int, ...]]:
    """The shape of each fact that a task reports of a turn."""
    shapes = task._fact_shapes if isinstance(task, Program) else _fact_shapes(task)
    if missing := set(names) - set(shapes):
        raise InputError(
            f"{type(reader).__name__} needs the task's info to have "
            f"{', '.join(sorted(missing))}, which {name_of(task)}'s lacks"
        )
    return shapes


def _fact_shapes(task: Task) -> dict[str, tuple[int, ...]]:
    """Learnt by taking one step with an empty action."""
    key, nothing = jax.random.key(0), Tokens.of([], task.spec.max_action_tokens)
    if task.jittable:
        given = key, jnp.int32(0), jax.tree.map(jnp.asarray, nothing)
        info = jax.eval_shape(
            lambda key, problem, x: (
                task.step(key, task.reset(key, problem).state, x).info
            ),
            *given,
        )
    else:
        state = task._call_on_host("reset", key, np.int32(0)).state
        info = task._call_on_host("step", key, state, nothing).info
    return {name: np.shape(value) for name, value in info.items()}
