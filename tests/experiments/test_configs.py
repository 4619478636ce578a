import dataclasses

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from credax.cli._config import read_config_file, resolve
from credax.models import Transformer, TransformerConfig
from credax.models._parameters import split_model
from credax.tasks import Spec, Step, Task
from credax.training._experiment import Experiment
from credax.training._trainer import Trainer
from credax.trajectory import Tokens
from experiments.tables import TABLES
from tests.support import QA_OPTIONS, ROOT

CONFIGS = ROOT / "experiments/configs"
QWEN = {
    "vocab_size": 151_936,
    "num_layers": 36,
    "head_dim": 128,
    "max_positions": 32_768,
}
ARCHITECTURES = {
    "Qwen/Qwen2.5-3B-Instruct": (
        TransformerConfig(
            **QWEN,
            width=2048,
            num_heads=16,
            num_kv_heads=2,
            mlp_width=11_008,
            qkv_bias=True,
        ),
        3.09e9,
    ),
    "Qwen/Qwen3-4B": (
        TransformerConfig(
            **QWEN,
            width=2560,
            num_heads=32,
            num_kv_heads=8,
            mlp_width=9728,
            qk_norm=True,
        ),
        4.02e9,
    ),
}


@pytest.mark.parametrize("name", [*list(TABLES)[1:], "counterfactual_shapley"])
def test_each_paper_has_a_config_that_fits_its_task(name):
    experiment = Experiment(resolve(read_config_file(str(CONFIGS / f"{name}.py")), {}))
    experiment.check()
    assert experiment.config.method == name


@dataclasses.dataclass(frozen=True)
class SameShapes(Task):
    """A text task's sizes and facts in pure JAX, so that an update can be traced."""

    text: Task
    vocab_size: int

    @property
    def spec(self):
        sizes = ("max_turns", "max_action_tokens", "max_length")
        return Spec(
            vocab_size=self.vocab_size, **{n: getattr(self.text.spec, n) for n in sizes}
        )

    def _start(self):
        return self.text.reset(jax.random.key(0), 0)

    def reset(self, key, problem):
        return Step(state=problem, observation=self._start().observation)

    def step(self, key, state, action):
        step = self.text.step(key, self._start().state, Tokens.of([]))
        return dataclasses.replace(step, state=state)

    def gold(self, state):
        return self.text.gold(self._start().state)

    def hint(self, state, guide):
        return Tokens.of([0], 1024)


@pytest.mark.parametrize("name", ["lapo", "capf", "taspo", "prover"])
def test_an_update_at_a_papers_size_can_be_traced(name, tiny_checkpoint):
    values = read_config_file(str(CONFIGS / f"paper_size/{name}.py"))
    shape, parameters = ARCHITECTURES[values["model"]["pretrained"]]
    local = {f"task_options.{n}": QA_OPTIONS[n] for n in ("train_files", "eval_files")}
    local |= {"task_options.retriever_url": "", "model.pretrained": tiny_checkpoint}
    experiment = Experiment(resolve(values, local))
    experiment.check_method(experiment.task)
    config, task = experiment.config, SameShapes(experiment.task, shape.vocab_size)

    def build(shape):
        return split_model(Transformer(shape, rngs=nnx.Rngs(0)))

    whole = jax.eval_shape(lambda: build(shape)[1])
    assert sum(x.size for x in whole.values()) == pytest.approx(parameters, rel=0.005)

    # All the layers have the same shapes, and each would be traced anew.
    shape = dataclasses.replace(
        shape, num_layers=2, dtype=config.model.dtype, remat=True
    )
    trainer, key = Trainer(config, task, experiment.method), jax.random.key(0)

    def update():
        backbone, params = build(shape)
        state = trainer.init(key, backbone, params)
        new, metrics = trainer.update(
            key, backbone, state, jnp.arange(config.batch_size)
        )
        return params, new.learner.params, metrics

    before, after, metrics = jax.eval_shape(update)
    assert before == after and metrics["train/grad_norm"].dtype == jnp.float32
