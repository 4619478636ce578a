"""Digests by which stored work is recognised. A change here orphans all of it."""

import hashlib
import json
import zlib
from collections.abc import Mapping, Set
from typing import Any


def json_digest(value: Any, **json_options: Any) -> str:
    return hashlib.sha256(json.dumps(value, **json_options).encode()).hexdigest()


def content_digest(value: Any) -> int:
    """Hashes a state or an action of any type by its content, to an int32."""
    return zlib.crc32(json.dumps(_plain(value)).encode()) >> 1


def _plain(state: Any) -> Any:
    """Converts to JSON values, ignoring addresses and the order of keys."""
    if isinstance(state, str | int | float | None):
        return state
    if hasattr(state, "tolist"):
        return _plain(state.tolist())
    if isinstance(state, Mapping | Set):
        items = state.items() if isinstance(state, Mapping) else state
        return sorted(json.dumps(_plain(item)) for item in items)
    if isinstance(state, list | tuple):
        return [_plain(item) for item in state]
    has_own_text = type(state).__repr__ is not object.__repr__
    return (
        repr(state) if has_own_text else _plain(getattr(state, "__dict__", id(state)))
    )
