"""The papers' methods through the trainer: on text, and at their own seams."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens, methods
from credax.judges import LocalJudge
from credax.methods import GRPO
from credax.models._parameters import split_model
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import QA
from credax.training import load_run, train
from credax.training._pool import PoolSelection
from credax.training._progress import Progress
from credax.training._update._trainer import Trainer
from tests.support import QA_OPTIONS, SMALL_RUN, slow_score, small_config, tiny_model

KEY = jax.random.key(0)
NO_WARM_START = {"warm_start": {"steps": 0}}


class Lenient(QA):
    """Turns a random model's noise into a gold search, a check or some answer."""

    def step(self, key, state, action):
        choices = ["<search> Harbour Lamp </search>", "<search> Kestrel Quay </search>"]
        if state.turn:
            choices += ["<answer> Silver Wend </answer>", "<answer> no </answer>"]
            choices += ["<check> no </check>"]
        if action.length and not self._parse(action)[0]:
            text = choices[sum(action.tolist()) % len(choices)]
            action = Tokens.of(self.encode(text), self.max_action_tokens)
        return super().step(key, state, action)


@pytest.fixture(scope="module")
def on_text(tokenizer, tiny_checkpoint):
    options = QA_OPTIONS | {
        "feedback": True,
        "passage_tokens": 16,
        "prompt": "{question}",
    }
    task = Lenient(tokenizer=tokenizer, **options | {"max_action_tokens": 28})
    config = small_config(batch_size=1, group_size=8, loss={"kl_weight": 0})
    model = tiny_model(len(tokenizer), num_layers=1)
    first = Trainer(config, task, GRPO())

    def trainer_of(method, judge=None):
        trainer = Trainer(config, task, method, judge)
        trainer.learner = first.learner  # Compiled once.
        return trainer

    return task, model, trainer_of, LocalJudge(model=tiny_checkpoint)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "probe"),
    [
        (methods.IAPO(), "judge"),
        (methods.TASPO(), "rescore"),
        (methods.ProVer(proposer="random", continuations=8), "fork"),
        (methods.CAPF(), "play"),
        (methods.SPADER(), "play"),
        (methods.ABSeeker(), "judge"),
        (methods.SCRIBE(), "judge"),
        (methods.S3R1(), "play"),
        (methods.SearchArt(), "play"),
        (methods.CounterfactualShapley(buffer_size=8), "replay"),
    ],
    ids=lambda value: type(value).__name__ if not isinstance(value, str) else value,
)
def test_each_method_updates_a_policy_on_qa(on_text, method, probe):
    task, model, trainer_of, judge = on_text
    method.check(task)
    trainer, (backbone, params) = trainer_of(method, judge), split_model(model)
    state = trainer.init(KEY, backbone, jax.tree.map(jnp.copy, params))
    _, metrics = trainer.update(KEY, backbone, state, jnp.zeros(1, int))
    assert 0 < metrics["train/success"] < 0.5
    assert 0 < metrics["train/grad_norm"] < np.inf and metrics[f"tokens/{probe}"] > 0
    assert metrics["train/log_prob_gap"] < 1e-4


@pytest.mark.slow
def test_a_hint_on_text_replaces_the_prompt(on_text):
    task, model, *_ = on_text
    probes = Probes(Policy(model), task, jnp.arange(2), group_size=1)
    episodes = demonstrate(KEY, task, jnp.arange(2))
    scores = probes.hinted_log_prob(episodes, episodes, [[True], [False]])
    episode = jax.device_get(episodes[0, 0])
    prompt = task.hint(task.reset(KEY, 0).state, episode).tolist()
    assert "<search> Kestrel Quay </search> <answer> Silver" in task.decode(prompt)
    action = (episode.turn == 0) & episode.action_mask
    expected = slow_score(model, prompt, episode.tokens[action].tolist())
    assert float(scores[0, 0][action].sum()) == pytest.approx(expected, abs=1e-3)
    assert not scores[1].any()


@pytest.mark.slow
def test_the_filters_run_on_text(on_text):
    _, model, trainer_of, _ = on_text
    backbone, params = split_model(model)

    def filtered(method):
        trainer = trainer_of(method)
        state = trainer.init(KEY, backbone, params)
        return PoolSelection(trainer, backbone).apply(KEY, state, Progress(True))[1]

    assert filtered(methods.SearchArt(filter=True))["pool/kept"] > 0
    with pytest.raises(ValueError, match="kept none of the 2 problems"):
        filtered(methods.S3R1(filter=True))  # A random model cannot read.


@dataclasses.dataclass(frozen=True)
class OddOnly(GRPO):
    filters_pool = True

    def select(self, key, probes):
        probes.spend("rescore", len(probes.problems))
        return probes.problems % 2 == 1

    def credit(self, key, state, probes, trajectory):
        credit = super().credit(key, state, probes, trajectory)
        return dataclasses.replace(
            credit, metrics={"odd": (trajectory.problem % 2).mean()}
        )


@pytest.mark.slow
def test_training_keeps_to_the_filtered_pool_also_after_resuming(tmp_path):
    options = SMALL_RUN["task_options"] | {"pool_size": 8}
    config = small_config(
        method=f"{__name__}:OddOnly", task_options=options, **NO_WARM_START
    )
    train(dataclasses.replace(config, steps=2), tmp_path, quiet=True)
    first, *rows = train(config, tmp_path, quiet=True).metrics
    assert (first["pool/kept"], first["tokens/filter"]) == (4, 8)
    assert [row["method/odd"] for row in rows] == [1] * 4


@pytest.mark.slow
def test_replay_repeats_episodes_resumes_and_stays_out_of_explanations(tmp_path):
    config = small_config(
        method="counterfactual_shapley",
        method_options={"buffer_size": 20},
        **NO_WARM_START,
    )
    run = train(config, tmp_path / "whole", quiet=True)
    train(dataclasses.replace(config, steps=2), tmp_path / "parts", quiet=True)
    assert train(config, tmp_path / "parts", quiet=True).metrics == run.metrics
    repeated = [row["method/repeated"] for row in run.metrics[1:]]
    assert repeated[0] == 0 and all(0 < share < 1 for share in repeated[1:])
    assert max(row["train/log_prob_gap"] for row in run.metrics[1:]) < 1e-5
    credits = [r.explain()[1] for r in (run, load_run(tmp_path / "whole"))]
    np.testing.assert_array_equal(credits[0].turn_credit, credits[1].turn_credit)


@dataclasses.dataclass(frozen=True)
class SearchesOnly(GRPO):
    def imitation_weights(self, key, probes, demonstrations):
        return 1.0 * demonstrations.info["eligible"]


@pytest.mark.slow
def test_a_weighted_warm_start_never_learns_the_turns_of_weight_0(tmp_path):
    warm = SMALL_RUN["warm_start"] | {"weights": f"{__name__}:SearchesOnly"}
    [row] = train(small_config(steps=0, warm_start=warm), tmp_path, quiet=True).metrics
    assert row["eval/answered"] < 0.2 and row["eval/eligible"] > 1
    with pytest.raises(ValueError, match="grpo, which has no imitation_weights"):
        train(small_config(warm_start={"weights": "grpo"}), tmp_path / "other")
