"""Raw numbers on disk, written whole or not at all, so that a kill loses one run."""

import hashlib
import json
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


class Store:
    """Results by name, which hold only for the `inputs` that produced them."""

    def __init__(self, path: Path, inputs: Any):
        self._path = path
        text = json.dumps(inputs, sort_keys=True)
        self._digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        stored = read(path) if path.exists() else {}
        self.results = stored["results"] if stored.get("inputs") == self._digest else {}

    def add(self, name: str, result: Any) -> None:
        self.results[name] = result
        write(self._path, {"inputs": self._digest, "results": self.results})


def read(path: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"cannot read {path}: {error}; restore or delete it"
        ) from error
    if stored.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"{path} is not in format {FORMAT_VERSION}; upgrade credax")
    return stored


def write(path: Path, contents: dict[str, Any]) -> None:
    """A line for each entry of a section keeps the file short, and diffs clear."""

    def render(value: Any, depth: int) -> str:
        if depth == 2 or not (isinstance(value, dict) and value):
            return json.dumps(value)
        indent = "\n" + "  " * (depth + 1)
        entries = (f"{json.dumps(k)}: {render(x, depth + 1)}" for k, x in value.items())
        return "{" + indent + f",{indent}".join(entries) + indent[:-2] + "}"

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(render({"format_version": FORMAT_VERSION} | contents, 0) + "\n")
    partial.replace(path)
