"""Plays recorded episodes again up to a turn, and then on: forks and replays."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.devices import replicated
from credax.rollout._actors import Actor, Demonstrator, PolicyActor, where
from credax.rollout._generators import Generator, Pooled, generator_for
from credax.rollout._play import Edits, Script, Start, play_and_remember
from credax.rollout._policy import Policy
from credax.tasks import Task, check_needs
from credax.trajectory import Tokens, Trajectory, alike


def fork(
    generator: Generator,
    key: jax.Array,
    policy: Policy,
    task: Task,
    trajectory: Trajectory,
    turns: jax.Array,
) -> tuple[Trajectory, jax.Array]:
    """The forks `[B, G, F]`, and the tokens that the model read or wrote for them."""
    turns = jnp.broadcast_to(turns, (*trajectory.truncated.shape, turns.shape[-1]))
    return _branch(
        generator, policy, task, trajectory, turns, _keys(key, turns.shape), None
    )


def fork_in_pairs(
    generator: Generator,
    key: jax.Array,
    policy: Policy,
    task: Task,
    trajectory: Trajectory,
    turns: jax.Array,
) -> tuple[Trajectory, jax.Array]:
    """Forks in pairs that share their keys. The second keeps the turn's action."""
    shape = (*trajectory.truncated.shape, turns.shape[-1])
    turns, keys = (
        jnp.repeat(x, 2, -1)
        for x in (jnp.broadcast_to(turns, shape), _keys(key, shape))
    )
    held = jnp.broadcast_to(jnp.arange(2 * shape[-1]) % 2 == 1, turns.shape)
    forks, read = _branch(generator, policy, task, trajectory, turns, keys, None, held)
    return jax.tree.map(lambda x: x.reshape(*shape, 2, *x.shape[3:]), forks), read


def replay(
    generator: Generator,
    key: jax.Array,
    policy: Policy | None,
    task: Task,
    trajectory: Trajectory,
    fresh_luck: bool,
    **masks: Any,
) -> tuple[Trajectory, jax.Array]:
    """The same for replays `[B, G, M]`, under the masks of `Edits` that are given.

    Without a policy, the task's demonstrator plays.
    """
    batch, spec = trajectory.truncated.shape, task.spec
    widths = dict.fromkeys(("silenced", "redrawn"), spec.max_turns)
    widths["silenced_roles"] = max(spec.roles) + 1
    given = {name: jnp.asarray(x, bool) for name, x in masks.items() if x is not None}
    if not given:
        raise InputError(f"a replay needs at least one of {', '.join(widths)}")
    counts = {mask.shape[-2] for mask in given.values() if mask.ndim > 1}
    for name, mask in given.items():
        fits = mask.shape[:-2] in ((), batch) and mask.shape[-1:] == (widths[name],)
        if not fits or mask.ndim < 2 or len(counts) > 1:
            raise InputError(
                f"{name} must have shape [M, {widths[name]}] or [B, G, M, "
                f"{widths[name]}], with one M for all masks; got {mask.shape}"
            )
    shape = (*batch, *counts)
    edits = Edits(
        key=_keys(key, shape),
        fresh_luck=jnp.full(shape, fresh_luck),
        **{
            name: jnp.broadcast_to(given.get(name, False), (*shape, width))
            for name, width in widths.items()
        },
    )
    turns = jnp.broadcast_to(first_edits(trajectory, **given), shape)
    keys = jnp.broadcast_to(trajectory.rollout_key[..., None], shape)
    return _branch(generator, policy, task, trajectory, turns, keys, edits)


def first_edits(trajectory: Trajectory, **masks: Any) -> jax.Array:
    """The first turn that each replay changes, or else `T`; `[B, G, M]`."""
    changed = jnp.zeros_like(trajectory.turn_mask)[..., None, :]
    for name, mask in masks.items():
        mask = jnp.asarray(False if mask is None else mask, bool)
        if name == "silenced_roles" and mask.ndim:
            mask = jnp.broadcast_to(mask, (*changed.shape[:2], *mask.shape[-2:]))
            mask = jnp.take_along_axis(mask, trajectory.speakers[..., None, :], -1)
        changed |= mask
    return jnp.where(changed.any(-1), changed.argmax(-1), changed.shape[-1])


def _keys(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    numbers = jnp.arange(math.prod(shape))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers).reshape(shape)


def _branch(
    generator: Generator,
    policy: Policy | None,
    task: Task,
    trajectory: Trajectory,
    turns: jax.Array,
    keys: jax.Array,
    edits: Edits | None,
    held: jax.Array | None = None,
) -> tuple[Trajectory, jax.Array]:
    """Repeats the first `turns` `[B, G, F]`, then plays on with the rollout `keys`."""
    check_needs("a fork or replay", task, {"fork"})
    shape, spec = turns.shape, task.spec
    size, count = math.prod(shape[:-1]), shape[-1]
    played = turns < trajectory.turn_mask.sum(-1, keepdims=True)
    episodes = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), trajectory)
    actions, log_prob = episodes.actions(spec.max_action_tokens)
    turns, keys, edits, held = jax.tree.map(
        lambda x: x.reshape(size * count, *x.shape[3:]),
        (jnp.where(played, turns, spec.max_turns), keys, edits, held),
    )

    on_host = isinstance(generator, Pooled)
    in_team = policy is not None and max(spec.roles) > 0 and not on_host

    def scripted(chunk: jax.Array) -> tuple[Start, Script]:
        def source(field: Any) -> Any:
            return jax.tree.map(lambda x: x[chunk // count], field)

        return Start(
            source(episodes.problem), source(episodes.reset_key), keys[chunk]
        ), Script(
            source(actions),
            source(log_prob),
            turns[chunk],
            source(episodes.rollout_key),
            jax.tree.map(lambda x: x[chunk], edits),
            source(episodes) if in_team else None,
            held=None if held is None else held[chunk],
        )

    if on_host:
        origins = jnp.arange(size * count)
        branches = jax.tree.map(lambda x: x[origins // count], episodes)
        read = jnp.int32(0)
        if replicated(played).any():
            start, script = scripted(origins)
            requests = branches.info.get("request")
            script = script._replace(
                requests=None if requests is None else requests[..., 0],
                skipped=~played.ravel(),
            )
            new, read = generator.play(policy, task, start, script)
            # A token task's source has no digests, and a fork tries no other actions.
            blank = jax.tree.map(jnp.zeros_like, branches.info)
            info = {name: new.info.get(name, x) for name, x in blank.items()}
            new = dataclasses.replace(new, info=info)
            branches = where(played.ravel(), *alike([new, branches], 1))
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), branches), read

    actor = Demonstrator(task) if policy is None else PolicyActor(policy, task)
    # In a team most contexts outlast a change, so their tokens are read only once.
    team = actor if isinstance(actor, PolicyActor) and in_team else None
    if team:
        kept = _kept(episodes, turns.reshape(size, count), edits)
        caches = team.read(Tokens(episodes.tokens, kept.max(1)))
        kept = kept.reshape(size * count, -1)

    def play_chunk(chunk: jax.Array) -> tuple[Trajectory, jax.Array]:
        start, script = scripted(chunk)
        player: Actor = actor
        if team:
            known = jax.tree.map(lambda x: x[chunk // count], caches)
            pairs = zip(known, kept[chunk].T, strict=True)
            player = team._replace(known=[c._replace(length=n) for c, n in pairs])
        branches, memory = play_and_remember(player, task, start, script)
        if not team:
            return branches, branches.token_mask.sum((-2, -1))
        grown = jnp.stack([cache.length for cache in memory], -1) - kept[chunk]
        return branches, (grown + (grown > 0)).sum(-1)  # The last token is not cached.

    # Chunks are as large as the batch. Those that branch alike skip the same turns.
    order = jnp.argsort(turns, stable=True)
    results = jax.lax.map(play_chunk, order.reshape(count, size))
    places = jnp.divmod(jnp.argsort(order).reshape(shape), size)
    branches, read = (result[places] for result in results)
    shared = sum(cache.length.sum() for cache in caches) if team else 0
    return branches, read.sum(where=played) + shared


@jax.jit
def _kept(episodes: Trajectory, turns: jax.Array, edits: Edits | None) -> jax.Array:
    """How much of each context is read ahead for each branch, `[N, F, C]`.

    That is what precedes the branch, of the contexts that wrote after it. The last
    token is left out, since the sampler reads that itself.
    """
    turn, start = episodes.turn[:, None], turns[..., None, None]
    before = (episodes.token_mask[:, None] & (turn < start)).sum(-1)
    writes = (episodes.action_mask[:, None] & (turn >= start)).any(-1)
    if edits is not None:
        silent = edits.silenced_roles.reshape(*turns.shape, -1)
        writes &= ~jnp.take_along_axis(silent, episodes.role[:, None], -1)
    return jnp.where(writes, jnp.maximum(before - 1, 0), 0)


def coalition_returns(
    policy: Policy | None, task: Task, trajectory: Trajectory, masks: ArrayLike
) -> jax.Array:
    """Plays each episode again, on its own random keys, with the other agents silent.

    Args:
        policy: Who played the episodes; None for the task's demonstrator.
        task: What they played. The function is jittable if the task is.
        trajectory: Episodes from `play` or `demonstrate`, with leading axes `[B, G]`.
        masks: True for the roles that take part, shape `[M, N]` or `[B, G, M, N]`; for
            instance those of `credax.shapley_plan`.

    Returns:
        The value of each coalition, shape `[B, G, M]`.
    """
    generator = generator_for(task, trajectory.truncated.size)
    silent = ~jnp.asarray(masks, bool)
    unused = jax.random.key(0)  # Nothing is redrawn.
    replays, _ = replay(
        generator, unused, policy, task, trajectory, False, silenced_roles=silent
    )
    return replays.returns
