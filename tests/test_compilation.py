import os
import subprocess
import sys

import pytest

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
