"""The rollout loop of token tasks, as one `scan` over padded rows."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_key
from credax._core.checks import InputError, check_range
from credax.rollout._actors import Actor, View, where
from credax.tasks import Step, Task
from credax.trajectory import Tokens, Trajectory

_POLICY_STREAM, _TASK_STREAM = range(2)


class Transcript(NamedTuple):
    """Append-only rows: `length` is `[N, C]`, and the rest `[N, C, L]`."""

    tokens: jax.Array
    length: jax.Array
    action_mask: jax.Array
    log_prob: jax.Array
    turn: jax.Array

    @classmethod
    def empty(cls, episodes: int, contexts: int, capacity: int) -> Self:
        shape = (episodes, contexts, capacity)
        return cls(
            tokens=jnp.zeros(shape, jnp.int32),
            length=jnp.zeros(shape[:2], jnp.int32),
            action_mask=jnp.zeros(shape, bool),
            log_prob=jnp.zeros(shape),
            turn=jnp.full(shape, -1, jnp.int32),
        )

    @jax.jit
    def append(
        self, new: Tokens, turn: jax.Array | int, log_prob: jax.Array | None = None
    ) -> "Transcript":
        """Adds `[N, C, W]` tokens, as many as fit. Actions come with a `log_prob`."""
        capacity = self.tokens.shape[-1]
        offset = jnp.arange(capacity) - self.length[..., None]
        written = (offset >= 0) & (offset < new.length[..., None])

        def write(old: jax.Array, values: jax.Array) -> jax.Array:
            placed = jnp.take_along_axis(
                values, jnp.maximum(offset, 0), -1, mode="clip"
            )
            return jnp.where(written, placed, old)

        grown = self._replace(
            tokens=write(self.tokens, new.ids),
            length=jnp.minimum(self.length + new.length, capacity),
            turn=jnp.where(written, turn, self.turn),
        )
        if log_prob is None:
            return grown
        return grown._replace(
            action_mask=self.action_mask | written,
            log_prob=write(self.log_prob, log_prob),
        )


def group_starts(key: jax.Array, problems: ArrayLike, group_size: int) -> "Start":
    check_range("group_size", group_size, 1)
    problems = jnp.asarray(problems, jnp.int32)
    if problems.ndim != 1 or not problems.size:
        raise InputError(
            f"problems must have shape [B], such as jnp.arange(8); got {problems.shape}"
        )
    keys = jax.vmap(lambda k: jax.random.split(k, 1 + group_size))(
        jax.random.split(as_key(key), len(problems))
    )
    return Start(
        problem=problems.repeat(group_size),
        reset_key=jnp.repeat(keys[:, 0], group_size),
        rollout_key=keys[:, 1:].ravel(),
    )


class Start(NamedTuple):
    """Enough to play `N` episodes, or play them again."""

    problem: jax.Array
    reset_key: jax.Array
    rollout_key: jax.Array


class Edits(NamedTuple):
    """How `N` replays differ from their episodes."""

    silenced: jax.Array  # Turns whose action is empty, `[N, T]`.
    silenced_roles: jax.Array  # Agents all of whose actions are, `[N, roles]`.
    redrawn: jax.Array  # Turns that are sampled from `key`, `[N, T]`.
    fresh_luck: jax.Array  # Whether all is, once an action has differed, `[N]`.
    key: jax.Array


class Script(NamedTuple):
    """Recorded actions that `N` episodes repeat before their actor takes over."""

    actions: Tokens  # `[N, T, A]`
    log_prob: jax.Array  # `[N, T, A]`
    turns: jax.Array  # How many are repeated, `[N]`.
    rollout_key: jax.Array  # The task's randomness in those turns, `[N]`.
    edits: Edits | None = None
    source: Trajectory | None = None  # If given, a turn that is as it was is repeated.
    requests: jax.Array | None = None  # The source's `info["request"]`, `[N, T]`.
    skipped: jax.Array | None = None  # Those that the host need not play, `[N]`.
    held: jax.Array | None = None  # Whether one more is repeated, with new keys, `[N]`.


class Carry(NamedTuple):
    """`N` episodes between two turns."""

    state: Any
    context: jax.Array
    legal: jax.Array | None
    transcript: Transcript
    memory: Any
    turns_taken: jax.Array  # By each role, `[N, roles]`.
    alive: jax.Array
    done: jax.Array
    on_script: jax.Array  # Whether every action so far was the recorded one.


def play_episodes(
    actor: Actor,
    task: Task,
    start: Start,
    script: Script | None = None,
) -> Trajectory:
    return play_and_remember(actor, task, start, script)[0]


def play_and_remember(
    actor: Actor,
    task: Task,
    start: Start,
    script: Script | None = None,
) -> tuple[Trajectory, Any]:
    """The episodes, and the actor's memory at their end."""
    spec, episodes = task.spec, len(start.problem)
    first = _tidy(task, jax.vmap(task.reset)(start.reset_key, start.problem))
    transcript = Transcript.empty(episodes, len(spec.roles), spec.max_length)
    transcript = transcript.append(first.observation, -1)
    carry = Carry(
        state=first.state,
        context=first.context,
        legal=first.legal,
        transcript=transcript,
        memory=actor.start(episodes),
        turns_taken=jnp.zeros((episodes, max(spec.roles) + 1), jnp.int32),
        alive=_can_act(transcript, first.context),
        done=jnp.zeros(episodes, bool),
        on_script=jnp.ones(episodes, bool),
    )
    turn_fn = functools.partial(play_turn, actor, task, start.rollout_key, script)
    carry, turns = jax.lax.scan(turn_fn, carry, jnp.arange(spec.max_turns))
    transcript = carry.transcript
    return Trajectory(
        tokens=transcript.tokens,
        token_mask=Tokens(transcript.tokens, transcript.length).mask,
        action_mask=transcript.action_mask,
        log_prob=transcript.log_prob,
        turn=transcript.turn,
        role=jnp.broadcast_to(jnp.array(spec.roles), transcript.length.shape),
        truncated=~carry.done,
        **start._asdict(),
        **jax.tree.map(lambda x: x.swapaxes(0, 1), turns),
    ), carry.memory


def play_turn(
    actor: Actor,
    task: Task,
    rollout_keys: jax.Array,
    script: Script | None,
    carry: Carry,
    turn: jax.Array,
) -> tuple[Carry, dict[str, Any]]:
    """One action and its observations in every live episode; the others stay frozen."""
    alive, context, transcript = carry.alive, carry.context, carry.transcript
    episodes = jnp.arange(len(alive))
    role = jnp.array(task.spec.roles)[context]
    scripted = jnp.zeros_like(alive) if script is None else turn < script.turns
    if script is not None:
        rollout_keys = jnp.where(scripted, script.rollout_key, rollout_keys)
        scripted |= script.held is not None and script.held & (turn == script.turns)
    taken, acts = carry.turns_taken[episodes, role], alive
    policy_keys, task_keys = turn_keys(rollout_keys, role, taken)
    seen = Tokens(
        transcript.tokens[episodes, context], transcript.length[episodes, context]
    )
    edits = None if script is None else script.edits
    if script is not None and edits is not None:
        fresh_policy_keys, fresh_task_keys = turn_keys(edits.key, role, taken)
        redrawn = edits.redrawn[:, turn]
        fresh = redrawn | (edits.fresh_luck & ~carry.on_script)
        policy_keys = jnp.where(fresh, fresh_policy_keys, policy_keys)
        acts &= ~edits.silenced[:, turn] & ~edits.silenced_roles[episodes, role]
        scripted |= carry.on_script & acts & ~redrawn
        if script.source is not None:
            facing = (context, taken, seen, carry.legal)
            scripted |= acts & ~fresh & _as_it_was(script.source, turn, *facing)
    acts &= ~scripted

    view = View(policy_keys, carry.state, context, seen, carry.legal, acts)
    memory, action, log_prob = actor.act(carry.memory, view)
    on_script = carry.on_script
    if script is not None:
        recorded = jax.tree.map(lambda x: x[:, turn], (script.actions, script.log_prob))
        action, log_prob = where(scripted, recorded, (action, log_prob))
        on_script &= _same(action, recorded[0])
    if edits is not None:
        task_keys = jnp.where(edits.fresh_luck & ~on_script, fresh_task_keys, task_keys)
    room = transcript.tokens.shape[-1] - seen.length
    action = action._replace(
        length=jnp.where(alive, jnp.minimum(action.length, room), 0)
    )
    step = _tidy(task, jax.vmap(task.step)(task_keys, carry.state, action))

    writes = context[:, None] == jnp.arange(len(task.spec.roles))
    written = Tokens(action.ids[:, None], jnp.where(writes, action.length[:, None], 0))
    heard = Tokens(
        step.observation.ids, jnp.where(alive[:, None], step.observation.length, 0)
    )
    transcript = transcript.append(written, turn, log_prob[:, None]).append(heard, turn)

    record = {"turn_mask": alive, "context": context, "reward": step.reward}
    record |= {"info": step.info, "legal": carry.legal}
    return Carry(
        state=where(alive, step.state, carry.state),
        context=jnp.where(alive, step.context, context),
        legal=step.legal,
        transcript=transcript,
        memory=memory,
        turns_taken=carry.turns_taken.at[episodes, role].add(1),
        alive=alive & ~step.done & _can_act(transcript, step.context),
        done=carry.done | (alive & step.done),
        on_script=on_script,
    ), where(alive, record, jax.tree.map(jnp.zeros_like, record))


@jax.jit
@jax.vmap
def turn_keys(key: jax.Array, role: jax.Array, count: jax.Array) -> list[jax.Array]:
    """Keyed by the agent's own turn count, so others' turns don't shift its keys."""
    fold = jax.random.fold_in
    streams = (fold(key, _POLICY_STREAM), fold(key, _TASK_STREAM))
    return [fold(fold(stream, role), count) for stream in streams]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, 0, 0, 0, 0))
def _as_it_was(
    source: Trajectory,
    turn: jax.Array,
    context: jax.Array,
    taken: jax.Array,
    seen: Tokens,
    legal: jax.Array | None,
) -> jax.Array:
    """Whether sampling would only give the recorded action again."""
    roles = source.speakers
    earlier = (roles == roles[turn]) & (jnp.arange(len(roles)) < turn)
    same = source.turn_mask[turn] & (source.context[turn] == context)
    same &= earlier.sum() == taken  # So the key is the same.
    same &= _same(seen, Tokens(source.tokens[context], source.turn_starts[turn]))
    if source.legal is not None:
        same &= jnp.all(source.legal[turn] == legal)
    return same


def _same(first: Tokens, second: Tokens) -> jax.Array:
    alike = (first.ids == second.ids).all(-1, where=first.mask)
    return alike & (first.length == second.length)


def _can_act(transcript: Transcript, context: jax.Array) -> jax.Array:
    length = transcript.length[jnp.arange(len(context)), context]
    return (length > 0) & (length < transcript.tokens.shape[-1])


def _tidy(task: Task, step: Step) -> Step:
    """Gives a batch of steps its dtypes, and a lone observation its context axis."""
    ids, length = (jnp.asarray(part, jnp.int32) for part in step.observation)
    if length.ndim == 1:
        ids, length = ids[:, None], length[:, None]
    if (
        ids.ndim != 3
        or ids.shape[1] != len(task.spec.roles)
        or ids.shape[:2] != length.shape
    ):
        raise InputError(
            f"an observation needs a row and a length for each of the task's "
            f"{len(task.spec.roles)} contexts; got ids of shape {ids.shape[1:]}"
        )
    if not ids.shape[-1]:
        ids = jnp.zeros((*length.shape, 1), jnp.int32)
    return dataclasses.replace(
        step,
        observation=Tokens(ids, length),
        context=jnp.asarray(step.context, jnp.int32),
        reward=jnp.asarray(step.reward, jnp.float32),
        done=jnp.asarray(step.done, bool),
    )
