"""Training runs: their config, the loop, and what they leave in a work folder."""

from credax.training._config import (
    Config,
    EvalConfig,
    LossConfig,
    MeshConfig,
    ModelConfig,
    OptimizerConfig,
    RolesConfig,
    WarmStartConfig,
    changed,
)
from credax.training._evaluation import leak_warning, make_evaluator, means
from credax.training._experiment import Experiment, Stream
from credax.training._interruption import Guard
from credax.training._loop import Updates, faults
from credax.training._memory import Footprint, check_memory, fitted_mesh, footprint
from credax.training._mesh import on_mesh, possible_meshes
from credax.training._model import as_run
from credax.training._problem_filter import PoolSelection
from credax.training._progress import Progress
from credax.training._run import Run, load_run, untrained_run
from credax.training._storage._checkpoints import Checkpoints, shapes_of
from credax.training._storage._episodes import (
    Record,
    as_records,
    group_files,
    read_group,
)
from credax.training._storage._metrics import read_metrics
from credax.training._storage._workdir import Workdir, essentials
from credax.training._train import train
from credax.training._update._batches import Batch
from credax.training._update._experience import Collected, Experience, tokens_spent
from credax.training._update._state import TrainState, init_method
from credax.training._update._trainer import Trainer
from credax.training._warm_start import cache_folder, first_policy, warm_start

__all__ = [
    "Config",
    "EvalConfig",
    "LossConfig",
    "MeshConfig",
    "ModelConfig",
    "OptimizerConfig",
    "RolesConfig",
    "Run",
    "WarmStartConfig",
    "load_run",
    "train",
    "untrained_run",
]
