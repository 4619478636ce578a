"""What an environment's call returned, whichever convention it follows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.hashing import content_digest

SUCCESS = ("success", "is_success", "won")
_ADMISSIBLE = (
    "admissible_actions",
    "admissible_commands",
    "valid_actions",
    "validActions",
)


class Outcome(NamedTuple):
    """`state` and `actions` are taken at once, as the environment may change them."""

    text: str
    info: Mapping[str, Any]
    state: int
    actions: tuple[str, ...]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def success(self) -> float | None:
        """Returns the reported success, or None if the environment gives none."""
        said = (name for name in SUCCESS if self.info.get(name) is not None)
        return next(map(self.fact, said), None)

    def fact(self, name: str) -> float:
        if not _is_finite(value := self.info.get(name, 0)):
            raise InputError(
                f"info[{name!r}] must be a finite number, got {value!r:.40}"
            )
        return float(value)


def reset_outcome(result: Any) -> Outcome:
    if isinstance(result, str):
        result = result, {}
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"reset must return (text, info), got {result!r:.80}")
    return _checked("reset", *result)


def step_outcome(result: Any) -> Outcome:
    if not isinstance(result, tuple) or len(result) not in (4, 5):
        raise InputError(
            "step must return (text, reward, terminated, truncated, info) or "
            f"(text, reward, done, info), got {result!r:.80}"
        )
    text, reward, *ends, info = result
    if not _is_finite(reward):
        raise InputError(f"step must give a finite reward, got {reward!r:.40}")
    return _checked("step", text, info, float(reward), *map(bool, ends))


def _checked(name: str, text: Any, info: Any, *rest: Any) -> Outcome:
    if not isinstance(text, str):
        raise InputError(f"{name} must give its observation as text, got {text!r:.80}")
    if not isinstance(info := info or {}, Mapping):
        raise InputError(f"{name} must give its info as a dict, got {info!r:.80}")
    state = text if info.get("state") is None else info["state"]
    listed = (info[name] for name in _ADMISSIBLE if info.get(name) is not None)
    return Outcome(
        text, dict(info), content_digest(state), tuple(next(listed, ())), *rest
    )


def _is_finite(value: Any) -> bool:
    return hasattr(value, "__float__") and math.isfinite(value)
