"""What the policy is shown of one episode, and what each of its turns reports."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax.tasks._env._dialogue import Ids
from credax.tasks._env._live import Outcome
from credax.tasks._env._replies import Choices
from credax.tasks._env._sessions import Session

SUCCESS = ("success", "is_success", "won")


@dataclasses.dataclass
class Episode:
    session: Session
    parts: list[Ids] = dataclasses.field(default_factory=list)  # A prompt, then turns.
    choices: Choices = dataclasses.field(default_factory=dict)
    turn: int = 0
    context: int = 0
    success: float = 0.0

    @property
    def latest(self) -> Outcome:
        return self.session.outcomes[-1]

    def takes(self, ids: Ids) -> bool:
        """A full context can cut a listed action off. A silenced one is empty."""
        begun = (x[: len(ids)] == tuple(ids) != x for x in self.choices)
        return bool(ids) and not self.session.is_over and not any(begun)

    def window(self, turns: int) -> Ids:
        """The prompt, and the last so many turns."""
        prompt, *later = self.parts
        return prompt + [token for turn in later[-turns:] for token in turn]

    def messages(self, turns: int) -> list[dict[str, str]]:
        """The first observation, and the last so many turns; 0 gives all."""
        first, *seen = (outcome.text for outcome in self.session.outcomes)
        pairs = list(zip(self.session.actions, seen, strict=True))[-turns:]
        texts = [first, *(text for pair in pairs for text in pair)]
        roles = itertools.cycle(("user", "assistant"))
        return [{"role": next(roles), "content": text} for text in texts]

    def report(self, acted: bool, facts: Iterable[str], sparse: bool) -> dict[str, Any]:
        """The turn's `info`. Its `success` is what the turn added."""
        outcomes = self.session.outcomes
        now, before = outcomes[-1], outcomes[-1 - acted]
        said = [now.info[name] for name in SUCCESS if name in now.info]
        if sparse and now.terminated and not said:
            raise InputError(
                f"sparse needs one of {', '.join(SUCCESS)} in the last step's info"
            )
        unsaid = self.success if sparse else sum(x.reward for x in outcomes)
        success = float(said[0] if said else unsaid)
        gained, self.success = success - self.success, success
        return {name: acted * _fact(now, name) for name in facts} | {
            "success": gained,
            "state_id": _digest(before.info.get("state", before.text)),
            "replay_digest": _digest((before.text, now.text, now.reward)),
        }


def _digest(value: Any) -> np.ndarray:
    """With an axis, since a scalar would be logged."""
    return np.array([zlib.crc32(ascii(value).encode()) >> 1], np.int32)


def _fact(outcome: Outcome, name: str) -> float:
    if not hasattr(value := outcome.info.get(name, 0), "__float__"):
        raise InputError(f"the fact {name} must be a number, got {value!r:.40}")
    return float(value)
