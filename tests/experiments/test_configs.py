import dataclasses

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

from credax.cli._config import read_config_file, resolve
from credax.models import Transformer, add_lora
from credax.models._parameters import split_model
from credax.tasks import Spec, Task
from credax.training._experiment import Experiment
from credax.training._update._trainer import Trainer
from credax.trajectory import Tokens
from experiments.architectures import ARCHITECTURES
from experiments.tables import TABLES
from tests.support import MATH_OPTIONS, QA_OPTIONS, ROOT

CONFIGS = ROOT / "experiments/configs"


PAPERS = [name for name, table in TABLES.items() if table.paper]


@pytest.mark.parametrize("name", [*PAPERS, "counterfactual_shapley", "agent_shapley"])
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
        sizes = ("max_turns", "max_action_tokens", "max_length", "roles")
        return Spec(
            vocab_size=self.vocab_size, **{n: getattr(self.text.spec, n) for n in sizes}
        )

    shape = property(lambda self: self.text.shape)
    role_names = property(lambda self: self.text.role_names)
    _choice_tokens = property(lambda self: self.text._choice_tokens)

    def __post_init__(self):
        """Steps the real task once, outside any trace."""
        key = jax.random.key(0)
        start = self.text.reset(key, 0)
        after = self.text.step(key, start.state, Tokens.of([]))
        vars(self).update(start=start, after=after)

    def reset(self, key, problem):
        return dataclasses.replace(self.start, state=problem)

    def step(self, key, state, action):
        return dataclasses.replace(self.after, state=state)

    def gold(self, state):
        return self.text.gold(self.start.state)

    def hint(self, state, guide):
        return Tokens.of([0], 1024)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["lapo", "capf", "taspo", "prover", "sharp", "ccpo", "dac", "marginal_pg"]
)
def test_an_update_at_a_papers_size_can_be_traced(name, tiny_checkpoint):
    values = read_config_file(str(CONFIGS / f"paper_size/{name}.py"))
    shape, parameters = ARCHITECTURES[values["model"]["pretrained"]]
    searches = "retriever_url" in values["task_options"]
    files = QA_OPTIONS if searches else MATH_OPTIONS
    local = {f"task_options.{n}": files[n] for n in ("train_files", "eval_files")}
    local |= {"task_options.retriever_url": ""} if searches else {}
    local |= {"model.pretrained": tiny_checkpoint}
    experiment = Experiment(resolve(values, local))
    experiment.check_method(experiment.task)
    config, task = experiment.config, SameShapes(experiment.task, shape.vocab_size)

    whole = jax.eval_shape(lambda: split_model(Transformer(shape, rngs=nnx.Rngs(0)))[1])
    assert sum(x.size for x in whole.values()) == pytest.approx(parameters, rel=0.005)

    # All the layers have the same shapes, and each would be traced anew.
    shape = dataclasses.replace(
        shape, num_layers=2, dtype=config.model.dtype, remat=True, fused_attention=True
    )
    trainer, key = Trainer(config, task, experiment.method), jax.random.key(0)

    def update():
        model = Transformer(shape, rngs=nnx.Rngs(0))
        if rank := config.model.lora_rank:
            model = add_lora(key, model, rank=rank)
        backbone, params = split_model(model)
        state = trainer.init(key, backbone, params)
        new, metrics = trainer.update(
            key, backbone, state, jnp.arange(config.batch_size)
        )
        return state.learner.params, new.learner.params, metrics

    before, after, metrics = jax.eval_shape(update)
    assert before == after and metrics["train/grad_norm"].dtype == jnp.float32
