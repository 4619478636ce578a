import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest

from credax._core.options import from_mapping

PROGRAM = """
import pathlib, sys
import jax
from credax._core.compilation import keep_compiled_programs

keep_compiled_programs(pathlib.Path(sys.argv[1]))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x @ x)(jax.numpy.ones((4, 4)))
"""


def kept(cache, **environment):
    own = {name: x for name, x in os.environ.items() if "_CACHE_" not in name}
    subprocess.run(
        [sys.executable, "-c", PROGRAM, cache], env=own | environment, check=True
    )
    return [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_programs_are_kept_only_where_nobody_else_can_write(tmp_path):
    files = kept(tmp_path)
    assert files and files[0].parent.stat().st_mode & 0o077 == 0
    for file in files:
        file.unlink()
    files[0].parent.chmod(0o777)
    assert not kept(tmp_path)


@pytest.mark.slow
def test_a_users_own_folder_is_respected(tmp_path):
    assert not kept(tmp_path / "ours", JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"))
    assert any((tmp_path / "own").iterdir())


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
