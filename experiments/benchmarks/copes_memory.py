"""The peak memory of one update of SmolLM2-135M's full weights, by CoPES and by GRPO.

    python -m experiments.benchmarks.copes_memory \
        --output=experiments/results/copes_memory.json

Each measurement has a process of its own. `play` only samples the same episodes.
"""

import resource
from pathlib import Path

import jax
from absl import app

from credax.cli._config import read_config_file, resolve
from credax.rollout import Policy, play
from credax.training._experiment import Experiment, Stream
from credax.training._update._trainer import Trainer
from experiments.benchmarks._race import REPEATS, apart
from experiments.benchmarks._report import report

CONFIG = Path(__file__).parents[1] / "configs/gsm8k_ccpo.py"
_SIZES = {"model.lora_rank": 0, "roles.own": (), "batch_size": 1, "group_size": 4}
_SIZES |= {"task_options.max_action_tokens": 32, "warm_start.steps": 0}


def peak_kib(work: str) -> int:
    method = "copes" if work == "copes" else "grpo"
    values = read_config_file(str(CONFIG))
    experiment = Experiment(resolve(values, _SIZES | {"method": method}))
    experiment.check()
    config, task = experiment.config, experiment.task
    trainer = Trainer(config, task, experiment.method)
    backbone, params = experiment.load_model()
    key, problems = experiment.inputs(Stream.TRAIN, task, 1, config.batch_size)
    if work == "play":
        policy = Policy(backbone.model(params))
        jax.block_until_ready(play(key, policy, task, problems, group_size=4))
    else:
        state = trainer.init(key, backbone, params)
        jax.block_until_ready(trainer.update(key, backbone, state, problems))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(_: list[str]) -> None:
    peaks = {
        work: [apart(peak_kib, work) for _ in range(REPEATS.value)]
        for work in ("play", "copes", "grpo")
    }
    report({"peak_resident_kib": peaks})


if __name__ == "__main__":
    app.run(main)
