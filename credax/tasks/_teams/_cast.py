"""Who sees which clue in `crew`, and the vocabulary in which they are shown."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax.tasks._teams._team import ACTS, Team

# The informants and the slots that each plant takes up, in the order of their turns.
PLANTS = {
    "redundant": (2, 1),
    "necessary": (2, 2),
    "free_rider": (1, 0),
    "saboteur": (1, 0),
}
_WORDS = ("pass", "idle", "right", "wrong", "compete", "cooperate")
PASS, IDLE, RIGHT, WRONG, COMPETE, COOPERATE = range(len(_WORDS))
SHARES = 9


class Words:
    """The id of the first token of each kind. Digits run fastest within a kind."""

    def __init__(self, slots: int, digits: int, roles: Sequence[str]):
        self.slots, self.digits, self.names = slots, digits, list(_WORDS)
        pairs = [f"s{slot}={digit}" for slot in range(slots) for digit in range(digits)]
        self.cue = self._add([f"{act}:" for act in ACTS])
        self.claim = self._add(pairs)
        self.fact = self._add([f"fact:{pair}" for pair in pairs])
        self.rumour = self._add([f"rumour:{pair}" for pair in pairs])
        # Any token from here on is a whole action.
        self.ask = self._add([f"ask:s{slot}" for slot in range(slots)])
        self.skim = self._add([f"skim:s{slot}" for slot in range(slots)])
        self.share = self._add([f"{n + 1}0%" for n in range(SHARES)])
        self.role = self._add([f"@{role}" for role in roles])

    def spell(self, kind: int, digits: jax.Array) -> jax.Array:
        """The tokens that say `[..., slots]` digits; `PASS` for a digit of -1."""
        ids = kind + jnp.arange(self.slots) * self.digits + digits
        return jnp.where(digits < 0, PASS, ids)

    def said(self, kind: int, ids: jax.Array) -> jax.Array:
        """Which slot and digit each of `[M]` tokens names, as `[M, slots, digits]`."""
        table = kind + jnp.arange(self.slots * self.digits).reshape(self.slots, -1)
        return ids[:, None, None] == table

    def last_said(self, kind: int, ids: jax.Array) -> jax.Array:
        """Returns the digit that `ids` name last for each slot, or -1 for none."""
        order = 1 + jnp.arange(len(ids))[:, None, None]
        places = (self.said(kind, ids) * order).max(0)
        return jnp.where(places.any(-1), places.argmax(-1), -1)

    def _add(self, names: list[str]) -> int:
        self.names += names
        return len(self.names) - len(names)


class Cast(NamedTuple):
    """The clues that each role is sure to see, `[roles, slots]`, and its part."""

    dealt: np.ndarray
    decides: np.ndarray  # It answers or chooses, and so may glimpse further clues.
    saboteur: np.ndarray


def informants(team: Team) -> list[int]:
    """The roles that send messages, and neither answer, choose nor search."""
    busy = {t.role for t in team.turns if t.act in ("answer", "choose", "search")}
    speakers = (turn.role for turn in team.turns if turn.act == "message")
    return [role for role in dict.fromkeys(speakers) if role not in busy]


def informants_needed(planted: Sequence[str], slots: int) -> int:
    """One for each slot that the plants leave, and theirs."""
    needs = np.array([PLANTS[plant] for plant in set(planted)]).sum(0)
    if needs[1] > slots:
        raise InputError(
            f"{' and '.join(planted)} need num_slots of {needs[1]} or more"
        )
    return int(needs[0] + slots - needs[1])


def cast(team: Team, slots: int, planted: Sequence[str]) -> Cast:
    """The plants take the last informants and slots; the rest are dealt."""
    roles, free = np.arange(len(team.roles)), informants(team)
    dealt, saboteur = np.zeros((len(roles), slots), bool), np.zeros(len(roles), bool)
    if planted and len(free) < (least := informants_needed(planted, slots)):
        raise InputError(
            f"planting {', '.join(planted)} needs {least} agents that only inform, but "
            f"{type(team).__name__} has {len(free)}; use the planner team, with that "
            "many workers and no searches"
        )
    left = list(range(slots))
    for plant, (agents, taken) in reversed(PLANTS.items()):
        if plant in planted:
            free, chosen = free[:-agents], free[-agents:]
            saboteur[chosen] = plant == "saboteur"
            if taken:
                dealt[chosen, left[-taken:]] = True
                del left[-taken:]
    for place in range(max(len(free), len(left)) if free and left else 0):
        dealt[free[place % len(free)], left[place % len(left)]] = True
    deciders = [turn.role for turn in team.turns if turn.act in ("answer", "choose")]
    return Cast(dealt, np.isin(roles, deciders), saboteur)
