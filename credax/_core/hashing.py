"""Digests by which stored work is recognised. A change here orphans all of it."""

import hashlib
import json
from typing import Any


def json_digest(value: Any, **json_options: Any) -> str:
    return hashlib.sha256(json.dumps(value, **json_options).encode()).hexdigest()
