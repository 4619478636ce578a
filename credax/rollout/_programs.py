"""The rollout loop on the host, where an episode is a program that calls the model."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax._core.devices import replicated
from credax._core.functions import Fault
from credax._core.processes import from_all, own_share
from credax.rollout._layout import Layout, Record
from credax.rollout._play import Script, Start, turn_keys
from credax.rollout._scheduler import Scheduler
from credax.tasks import (
    Action,
    Asked,
    Episode,
    NoRoom,
    Request,
    StartAgain,
    Task,
    as_program,
    name_of,
)
from credax.trajectory import Trajectory

_FIRST_PAUSE = 0.1  # Seconds before an episode starts again. Each later one is longer.

Written = tuple[list[int], Sequence[float]]  # Tokens, and their log-probabilities.


class Player(NamedTuple):
    """Who answers the calls: `write` one at a time, or else `sample` in batches.

    Both get the data of a random key with each call, and `write` the episode's number.
    """

    sample: Callable[[list[tuple[Request, np.ndarray]]], list[Written]] | None = None
    write: Callable[[int, Asked, np.ndarray], list[int]] | None = None
    at_once: int = 256


def _demonstrated(number: int, asked: Asked, key: np.ndarray) -> list[int]:
    assert asked.demonstration is not None
    return asked.demonstration(key)


DEMONSTRATOR = Player(write=_demonstrated)


def play_programs(
    player: Player,
    task: Task,
    start: Start,
    script: Script | None = None,
    *,
    layout: Layout | None = None,
    wants: frozenset[str] = frozenset(),
) -> Trajectory:
    """Plays a batch. Each process plays its share, and all get the trajectory."""
    spec, program = task.spec, as_program(task)
    sources = {"own": start.rollout_key}
    if script is not None:
        sources["recorded"] = script.rollout_key
        sources |= {"fresh": script.edits.key} if script.edits else {}
    shape = max(spec.roles) + 1, spec.max_turns
    keys = {name: _key_table(source, *shape) for name, source in sources.items()}
    given = jax.device_get(replicated(jax.tree.map(_key_data, (start, script, keys))))
    episodes: dict[int, _Playing] = {}

    def run(number: int) -> None:
        own = jax.tree.map(lambda x: x[number], given)
        tries = 0
        while number not in episodes:
            episode = _Playing(task, program._room, number, own, player, scheduler)
            episode.wants = wants
            try:
                episode.play(program._play)
            except StartAgain:
                continue
            except Fault as fault:
                if (tries := tries + 1) > program._retries:
                    tried = f" (tried {tries} times)" * (tries > 1)
                    raise InputError(f"{fault}{tried}") from fault
                time.sleep(_FIRST_PAUSE * 4 ** min(tries - 1, 3))
                continue
            if program._retries:
                episode.turns[-1].info["retries"] = tries
            episodes[number] = episode

    count, skipped = len(start.problem), given[1] and given[1].skipped
    numbers = [n for n in own_share(count) if skipped is None or not skipped[n]]
    scheduler = Scheduler(
        run,
        numbers,
        min(player.at_once, program._at_once or count),
        hurries=program._has_own_pace,
    )

    def play_all() -> dict[int, Record]:
        program._before_batch(forks=script is not None)
        try:
            while requests := scheduler.pending():
                assert player.sample is not None
                answers = player.sample(list(requests.values()))
                scheduler.answer(dict(zip(requests, answers, strict=True)))
        finally:
            scheduler.close()
        program._after_batch()
        return {number: Record.of(episode) for number, episode in episodes.items()}

    played = {n: x for part in from_all(play_all) for n, x in part.items()}
    fields = jax.tree.map(jnp.asarray, (layout or Layout()).fields(task, played, count))
    return Trajectory(**fields, **start._asdict())


class _Playing(Episode):
    """Repeats its script, if it has one, and then asks the player."""

    def __init__(
        self,
        task: Task,
        room: int,
        number: int,
        given: tuple[Start, Script | None, dict[str, np.ndarray]],
        player: Player,
        scheduler: Scheduler,
    ):
        start, script, keys = given
        super().__init__(
            task.spec, room, int(start.problem), np.asarray(start.reset_key)
        )
        self._task, self._number, self._keys = task, number, keys
        self._player, self._scheduler, self._script = player, scheduler, script
        self._on_script = self.is_fork = script is not None

    def play(self, program: Callable[[Episode], bool]) -> None:
        try:
            self.done = program(self)
        except NoRoom as error:
            if not self.turns:
                raise InputError(f"an episode cannot begin: {error}") from error
        if not self.turns:
            raise InputError(f"{name_of(self._task)} showed the first context nothing")
        if self._expected:
            raise self._departure()
        if not self._task.jittable:
            self.turns[-1].info["context_full"] = self.is_full

    def together(
        self, function: Callable[[list[Any]], Sequence[Any]], item: Any
    ) -> Any:
        return self._scheduler.wait(self._number, item, function)

    def is_expected(self, ids: Sequence[int], role: int) -> bool:
        return self._expected in (0, self._digest(np.array(ids, np.int32), role))

    @property
    def _expected(self) -> int:
        """The digest of the next call, if the recorded episode tells it; else 0."""
        script, turn = self._script, len(self.turns)
        if script is None or script.requests is None or turn == self.spec.max_turns:
            return 0
        is_unchanged = script.edits is not None and self._on_script
        return int(script.requests[turn]) if is_unchanged or turn <= script.turns else 0

    def _answer(self, asked: Asked) -> Action:
        script, turn, role = self._script, len(self.turns), asked.request.role
        keys = {name: table[role, asked.taken] for name, table in self._keys.items()}
        if script is None:
            return Action(*self._ask(asked, keys["own"][0]), keys["own"][1])
        if self._expected not in (0, asked.digest):
            raise self._departure()
        length, edits = script.actions.length[turn], script.edits
        recorded: Any = (
            script.actions.ids[turn, :length].tolist(),
            script.log_prob[turn],
        )
        if turn < script.turns:
            return Action(recorded[0], recorded[1], keys["recorded"][1])
        if turn == script.turns and script.held:
            return Action(recorded[0], recorded[1], keys["own"][1])
        if edits is None:
            return Action(*self._ask(asked, keys["own"][0]), keys["own"][1])
        is_fresh = edits.redrawn[turn] or (edits.fresh_luck and not self._on_script)
        # With the same request and the same key, sampling would only repeat itself.
        as_it_was = (
            script.requests is not None and script.requests[turn] == asked.digest
        )
        if edits.silenced[turn] or edits.silenced_roles[role]:
            written: Written = [], []
        elif not is_fresh and (self._on_script or as_it_was):
            written = recorded
        else:
            written = self._ask(asked, keys["fresh" if is_fresh else "own"][0])
        self._on_script &= written[0] == recorded[0]
        has_fresh_luck = edits.fresh_luck and not self._on_script
        return Action(*written, keys["fresh" if has_fresh_luck else "own"][1])

    def _ask(self, asked: Asked, key: np.ndarray) -> Written:
        if not asked.request.limit:
            return [], []
        if self._player.write is None:
            return self._scheduler.wait(self._number, (asked.request, key))
        ids = self._player.write(self._number, asked, key)
        return ids, [0.0] * len(ids)

    def _departure(self) -> InputError:
        return InputError(
            f"{name_of(self._task)} did not repeat an episode from its seed and "
            f"actions: turn {len(self.turns)} was asked something else. So it cannot "
            "be forked or replayed; draw all its randomness from the seed, and keep "
            "the time and random ids out of its prompts"
        )


@jax.jit(static_argnums=(1, 2))
def _key_table(keys: jax.Array, roles: int, turns: int) -> jax.Array:
    """The policy's and the task's key for each role's turns, `[N, roles, T, 2]`."""
    grid = jnp.broadcast_arrays(
        keys[:, None, None], *jnp.indices((1, roles, turns))[1:]
    )
    pair = turn_keys(*(axis.ravel() for axis in grid))
    return jnp.stack(pair, -1).reshape(*grid[0].shape, 2)


def _key_data(array: jax.Array) -> jax.Array:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array
