"""Raw numbers on disk, written whole or not at all, so that a kill loses one run."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from credax._core.environment import write_whole
from credax.training import Config
from credax.training._defaults import with_rates
from credax.training._model import for_device

FORMAT_VERSION = 1


class Store:
    """Results by name, which hold only for the `inputs` that produced them."""

    def __init__(self, path: Path, inputs: dict[str, Any]):
        self._path, self._inputs = path, json.loads(json.dumps(inputs))
        stored = read(path) if path.exists() else {"inputs": {}, "results": {}}
        if changes := list(_changes(stored["inputs"], self._inputs, "")):
            raise ValueError(
                f"{path} holds results for other options ({'; '.join(changes)}); "
                "delete it, or choose another --output"
            )
        self.results = stored["results"]

    def add(self, results: dict[str, Any]) -> None:
        self.results = self.results | results  # Replaced whole: other threads read it.
        write(self._path, {"inputs": self._inputs, "results": self.results})


def as_stored(config: Config) -> dict[str, Any]:
    """With the choices that were left to the device and to the model."""
    config = dataclasses.replace(with_rates(config), loss=config.loss.settled())
    return dataclasses.asdict(
        dataclasses.replace(config, model=for_device(config.model))
    )


def _changes(old: Any, new: Any, name: str) -> Iterator[str]:
    """An option that only one side has is new, and its default changes nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() & new.keys()):
            yield from _changes(old[key], new[key], f"{name}.{key}".lstrip("."))
    elif old != new:
        yield f"{name} was {old}, now {new}"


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


def put(path: Path, name: str, value: Any) -> None:
    """Sets one section of the file, and keeps the others."""
    write(path, (read(path) if path.exists() else {}) | {name: value})


def write(path: Path, contents: dict[str, Any]) -> None:
    """A line for each entry of a section keeps the file short, and diffs clear."""

    def render(value: Any, depth: int) -> str:
        if depth == 2 or not (isinstance(value, dict) and value):
            return json.dumps(value)
        indent = "\n" + "  " * (depth + 1)
        entries = (
            f"{json.dumps(str(k))}: {render(x, depth + 1)}" for k, x in value.items()
        )
        return "{" + indent + f",{indent}".join(entries) + indent[:-2] + "}"

    write_whole(path, render({"format_version": FORMAT_VERSION} | contents, 0) + "\n")
