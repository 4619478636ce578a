"""Reads and sets the options of a config by their dotted names."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from credax._core.options import from_mapping
from credax.training._config import Config

T = TypeVar("T")


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """Works like `with_values`, and checks the names and types."""
    return from_mapping(Config, with_values(dataclasses.asdict(config), values))


def with_values(config: T, values: Mapping[str, Any]) -> T:
    for name, value in values.items():
        config = set_at(config, name.split("."), value)
    return config


def get_at(section: Any, name: str) -> Any:
    for part in name.split("."):
        is_mapping = isinstance(section, Mapping)
        section = section.get(part) if is_mapping else getattr(section, part, None)
    return section


def set_at(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    changed = {path[0]: set_at(get_at(section, path[0]) or {}, path[1:], value)}
    if isinstance(section, Mapping):
        return {**section, **changed}
    return dataclasses.replace(section, **changed)
