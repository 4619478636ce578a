"""A long token task, in which few turns matter and the outcome is noisy."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields, check_range
from credax.tasks._task import Spec, Step, Task
from credax.trajectory import Tokens

_SOUNDS = ("sticks", "opens", "drip", "creak")


class State(NamedTuple):
    is_door: jax.Array  # For each room.
    pattern: jax.Array  # Of each room's lock or picture.
    room: jax.Array
    all_opened: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corridor(Task):
    """Walk through rooms, and try one key in each. Only the few with a door matter.

    A room shows a lock or a picture, such as `lock5`. Each lock has one key that fits,
    the same in every episode. After a try, a door `opens` or `sticks`, and another room
    makes an idle sound. The walk goes on either way. Success is to have tried the right
    key at every door, and is paid at the end. Sounds and rewards are sometimes random.

    Attributes:
        rooms: One turn each.
        doors: How many of them have a door. Their places are drawn anew.
        num_keys: The actions.
        num_locks: The kinds of lock, and of picture.
        clarity: The chance that a door sounds as it should, and not at random.
        outcome_noise: The chance that a coin is paid in place of the success.
        skill: The chance that the demonstrator knows the key, and does not guess.
    """

    rooms: int = 16
    doors: int = 3
    num_keys: int = 4
    num_locks: int = 8
    clarity: float = 0.8
    outcome_noise: float = 0.3
    skill: float = 0.3

    def __post_init__(self) -> None:
        check_range("rooms", self.rooms, 1, 256)
        check_range("doors", self.doors, 1, self.rooms)
        check_fields(self, num_keys=2, num_locks=1)
        for name in ("clarity", "outcome_noise", "skill"):
            check_range(name, getattr(self, name), 0, 1)

    @functools.cached_property
    def spec(self) -> Spec:
        return Spec(
            vocab_size=len(self.vocabulary),
            max_turns=self.rooms,
            max_action_tokens=1,
            max_length=3 * self.rooms,
        )

    @property
    def vocabulary(self) -> list[str]:
        signs = [f"{x}{n}" for x in ("picture", "lock") for n in range(self.num_locks)]
        return [*(f"key{n}" for n in range(self.num_keys)), *_SOUNDS, *signs]

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        door_key, pattern_key = jax.random.split(key)
        state = State(
            is_door=jax.random.permutation(door_key, self.rooms) < self.doors,
            pattern=jax.random.randint(pattern_key, (self.rooms,), 0, self.num_locks),
            room=jnp.int32(0),
            all_opened=jnp.bool(True),
        )
        seen = Tokens(self._sign(state)[None], 1)
        return Step(state=state, observation=seen, legal=self._keys)

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        clear, noisy, *coins = jax.random.uniform(key, (4,))
        at_door = state.is_door[state.room]
        opened = at_door & (action.length > 0) & (action.ids[0] == self._fitting(state))
        sound = jnp.where(at_door & (clear < self.clarity), opened, coins[0] < 0.5)
        state = state._replace(
            room=state.room + 1, all_opened=state.all_opened & (opened | ~at_door)
        )
        done = state.room == self.rooms
        paid = jnp.where(noisy < self.outcome_noise, coins[1] < 0.5, state.all_opened)
        seen = jnp.array([self.num_keys + 2 * ~at_door + sound, self._sign(state)])
        facts = {"useful": opened, "eligible": at_door}
        return Step(
            state=state,
            observation=Tokens(seen, 2 - done),
            reward=done & paid,
            done=done,
            info={"success": done & state.all_opened} | facts,
            legal=self._keys,
        )

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        skill_key, guess_key = jax.random.split(key)
        knows = state.is_door[state.room] & jax.random.bernoulli(skill_key, self.skill)
        guess = jax.random.randint(guess_key, (1,), 0, self.num_keys)
        return Tokens(jnp.where(knows, self._fitting(state), guess), 1)

    def _fitting(self, state: State) -> jax.Array:
        return state.pattern[state.room] % self.num_keys

    def _sign(self, state: State) -> jax.Array:
        signs = self.num_locks * state.is_door + state.pattern
        return self.num_keys + len(_SOUNDS) + signs.at[state.room].get(mode="clip")

    @property
    def _keys(self) -> jax.Array:
        return jnp.arange(len(self.vocabulary))[None] < self.num_keys
