"""One environment while it plays one episode, whichever convention it follows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.functions import Function, call_function


class Outcome(NamedTuple):
    text: str
    info: Mapping[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def reset(env: Any, seed: int) -> Outcome:
    result = call_function(_member(env, "reset"), seed=seed)
    if isinstance(result, str):
        return Outcome(result, {})
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"reset must return (text, info), got {result!r:.80}")
    return _checked("reset", *result)


def step(env: Any, action: str) -> Outcome:
    result = call_function(_member(env, "step"), action)
    if not isinstance(result, tuple) or len(result) not in (4, 5):
        raise InputError(
            "step must return (text, reward, terminated, truncated, info) or (text, "
            f"reward, done, info), got {result!r:.80}"
        )
    text, reward, *ends, info = result
    if not (hasattr(reward, "__float__") and math.isfinite(reward)):
        raise InputError(f"step must give a finite reward, got {reward!r:.40}")
    return _checked("step", text, info, float(reward), *map(bool, ends))


def close(env: Any) -> None:
    if hasattr(env, "close"):
        call_function(env.close)


def _member(env: Any, name: str) -> Function:
    if not callable(getattr(env, name, None)):
        raise InputError(f"make returned a {type(env).__name__}, which has no {name}")
    return getattr(env, name)


def _checked(name: str, text: Any, info: Any, *rest: Any) -> Outcome:
    if not isinstance(text, str):
        raise InputError(f"{name} must give its observation as text, got {text!r:.80}")
    if not isinstance(info or {}, Mapping):
        raise InputError(f"{name} must give its info as a dict, got {info!r:.80}")
    return Outcome(text, dict(info or {}), *rest)
