import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_flat_api_loads_no_model_stack_until_asked():
    program = (
        "import sys, credax\n"
        "assert not {'flax', 'transformers', 'orbax'} & set(sys.modules)\n"
        "credax.models.score, credax.training.train\n"
        "assert 'flax' in sys.modules\n"
        "import jax\n"
        "jax.config.update('jax_num_cpu_devices', 2)  # Raises if JAX has started.\n"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.endswith(".py")}
    assert packed == {
        p.relative_to(ROOT).as_posix() for p in ROOT.glob("credax/**/*.py")
    }
