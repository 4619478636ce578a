"""Reads a file that holds one JSON object."""

import json
from pathlib import Path
from typing import Any

from credax._options import InputError


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
