import dataclasses
from pathlib import Path

import pytest

from credax._core.options import from_mapping


@dataclasses.dataclass
class Options:
    count: int = 0
    rate: float | None = None
    on: bool = False
    files: tuple[str, ...] = ()
    other: list[int] | None = None


def test_what_a_flag_or_a_file_spells_another_way_is_converted():
    given = {"count": 1e3, "rate": 1, "files": Path("a"), "other": (1, "two")}
    options = from_mapping(Options, given)
    assert options == Options(1000, 1.0, False, ("a",), (1, "two"))
    assert (type(options.count), type(options.rate)) == (int, float)


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("count", True, "int"),
        ("count", 1.5, "int"),
        ("count", "3", "int"),
        ("count", float("inf"), "int"),
        ("rate", True, "float"),
        ("on", 1, "bool"),
        ("files", ["a", 2], "str"),
    ],
)
def test_another_type_is_refused(name, value, kind):
    with pytest.raises(ValueError, match=f"x.{name} must be of type {kind}, got"):
        from_mapping(Options, {name: value}, "x.")


@dataclasses.dataclass
class Nested:
    one: Options | None = None
    many: tuple[Options, ...] = ()


def test_sections_are_built_inside_unions_and_tuples():
    given = {"one": {"count": 2}, "many": [{"count": 3}]}
    assert from_mapping(Nested, given) == Nested(Options(2), (Options(3),))
