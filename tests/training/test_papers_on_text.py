"""Each paper's method updates a language model, by evidence of its own.

An update is made twice from the same keys, the second time with that evidence blanked.
A random model never acts by chance, so the tasks here read its noise as some action.
"""

import dataclasses
import functools
import threading
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Trajectory
from credax.judges import LocalJudge, Verdicts
from credax.methods import METHODS, check_fit, make_method
from credax.models import save_pretrained
from credax.papers import RECIPES
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import QA, Env, EnvSequence, MathTeam, QATeam, Sessions, Solutions
from credax.training._experiment import Experiment
from credax.training._names import TASKS
from credax.training._problem_filter import PoolSelection
from credax.training._progress import Progress
from credax.training._update._optimizer import Optimizer
from credax.training._update._trainer import Trainer
from experiments._fits import TEXT_TASKS
from tests.support import (
    FIXTURES,
    MATH_OPTIONS,
    QA_OPTIONS,
    QA_TEAM_OPTIONS,
    slow_score,
    small_config,
    tiny_model,
)

KEY = jax.random.key(0)

# A probe whose results the method reads, or a field of the episodes that it plays.
EVIDENCE = {
    "abseeker": "judge",
    "capf": "info.feedback",
    "copes": "reward",
    "counterfactual_shapley": "replay",
    "iapo": "judge",
    "lapo": "answer_log_prob",
    "prover": "fork",
    "s3_r1": "info.recall",
    "scribe": "judge",
    "searchart": "info.recall",
    "spader": "info.hits",
    "taspo": "hinted_log_prob",
    "attrimem": "rescore",
    "skillrise": "info.rewrites",
    "lca": "info.success",
    "c3": "fork",
    "ccpo": "replay",
    "reward_and_blame": "judge",
    "ilr": "info.score",
    "marginal_pg": "info.counted",
    "dac": "replay",
    "sharp": "replay",
}
COSTS = {"answer_log_prob": "rescore", "hinted_log_prob": "rescore"}
COSTS |= {name: name for name in ("judge", "replay", "fork", "rescore")}
METHOD_OPTIONS = {
    "copes": {"sigma": 0.1},
    "counterfactual_shapley": {"buffer_size": 8},
    "dac": {"samples": 2},
    "prover": {"proposer": "random"},
}
TEAMS = {
    "sharp": {"team_options": {"workers": 1}},
    "dac": {"team": "searcher", "team_options": {"searches": 2}},
    "ilr": {"team": "peers"},
    "marginal_pg": {"team": "router", "team_options": {"size": 2}},
    "ccpo_voting": {"team": "voters"},
    "sepo": {"team_options": {"ratings": True}},
}


def read_as(reply, *texts):
    if not reply.ids:
        return reply
    return reply._replace(content=texts[sum(reply.ids) % len(texts)], is_closed=True)


class LenientQA(QA):
    playing = threading.local()

    def _play(self, episode):
        self.playing.episode = episode
        try:
            return super()._play(episode)
        finally:
            del self.playing.episode

    def _parse(self, reply):
        episode = getattr(self.playing, "episode", None)
        if (action := super()._parse(reply))[0] or episode is None:
            return action
        turn = len(episode.turns) - 1
        texts = ["<search> Harbour Lamp </search>", "<search> Kestrel Quay </search>"]
        texts += ["<check> no </check>"]
        found = "Kestrel Quay)" in "".join(episode.texts)
        best = "Silver Wend" if found else "yes"  # So that searches matter.
        answers = [f"<answer> {x} </answer>" for x in (best, "no", best)]
        if turn:
            texts = answers + texts * int(turn < self.max_searches)
        return super()._parse(read_as(reply, *texts))

    def _executed(self, ids, action):
        return np.arange(self.max_action_tokens) < len(ids)


class LenientQATeam(QATeam):
    def _act(self, episode, reply, so_far):
        texts = ["Kestrel Quay", "Kestrel Quay", "Harbour Lamp"]
        if self.shape.turns[len(so_far)].act == "answer":
            texts = [f"<answer>{x}</answer>" for x in ("Silver Wend", "no", "unknown")]
        return super()._act(episode, read_as(reply, *texts), so_far)


class LenientMathTeam(MathTeam):
    def _act(self, episode, reply, so_far):
        if self.shape.turns[len(so_far)].act == "answer":
            reply = read_as(reply, "<answer>10</answer>", "<answer>9</answer>")
        # A message that is cut off would earn nothing.
        return super()._act(episode, reply._replace(is_closed=True), so_far)


class LenientSessions(Sessions):
    def _play(self, episode):
        super()._play(episode)
        won = float(sum(episode.turns[-1].action.ids) % 2)
        episode.report(won, {"success": won})
        return True


class Parity:
    """A task of one turn, which half of all replies solve."""

    def reset(self, seed):
        return "Say something.", {}

    def step(self, action):
        won = zlib.crc32(action.encode()) % 2
        return "Heard.", won, True, False, {"won": won}


class FickleJudge(LocalJudge):
    """A random model would give every prompt the same verdict."""

    def _ask(self, prompts, options):
        for prompt, reply in zip(prompts, super()._ask(prompts, options), strict=True):
            choice = reply.choice + zlib.crc32(prompt.encode())
            yield reply._replace(choice=choice % len(options))


SETTINGS = {
    "qa": (
        LenientQA,
        QA_OPTIONS
        | {"feedback": True, "passage_tokens": 40, "prompt": "{question}", "top_k": 1}
        | {"max_action_tokens": 28},
    ),
    "qa_team": (LenientQATeam, QA_TEAM_OPTIONS | {"max_action_tokens": 24}),
    "math_team": (LenientMathTeam, MATH_OPTIONS),
    "sessions": (
        LenientSessions,
        {
            "train_files": (str(FIXTURES / "questions/histories.json"),),
            "eval_files": QA_OPTIONS["eval_files"],
            "max_sessions": 2,
            "session_tokens": 32,
            "max_action_tokens": 12,
        },
    ),
    "env": (Env, {"make": "credax.tasks:Sokoban", "admissible": True}),
    "env_sequence": (
        EnvSequence,
        {"make": Parity, "tasks": 2, "max_turns": 1, "observation_tokens": 8}
        | {"max_action_tokens": 12, "document_tokens": 12},
    ),
    "solutions": (
        Solutions,
        {
            "train_files": (str(FIXTURES / "math/solutions.jsonl"),),
            "eval_files": (str(FIXTURES / "math/other_solutions.jsonl"),),
        },
    ),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("one_layer")
    save_pretrained(tiny_model(len(tokenizer), num_layers=1), tokenizer, folder)
    return str(folder)


@pytest.fixture(scope="module")
def judge(checkpoint):
    return FickleJudge(model=checkpoint)


@pytest.fixture(scope="module")
def task_for(tokenizer):
    def task_for(name):
        cls, options = SETTINGS[TEXT_TASKS[name]]
        assert issubclass(cls, TASKS[TEXT_TASKS[name]])
        return cls(tokenizer=tokenizer, **options | TEAMS.get(name, {}))

    return task_for


@pytest.fixture(scope="module")
def start(checkpoint, task_for, judge):
    def start(name, **options):
        """A trainer, the model's backbone, and the state before any update."""
        model = {"pretrained": checkpoint, "score_head": name == "lca"}
        config = small_config(
            batch_size=1, group_size=8, loss={"kl_weight": 0}, model=model
        )
        backbone, params = Experiment(config).load_model()
        method = make_method(name, METHOD_OPTIONS.get(name, {}) | options)
        trainer = Trainer(config, task_for(name), method, judge)
        return trainer, backbone, trainer.init(KEY, backbone, params)

    return start


def flat(arrays):
    return np.concatenate([np.ravel(arrays[name]) for name in sorted(arrays)])


def blanked(found):
    zeros = functools.partial(jax.tree.map, jnp.zeros_like)
    if isinstance(found, Trajectory):
        return dataclasses.replace(
            found, reward=zeros(found.reward), info=zeros(found.info)
        )
    if isinstance(found, Verdicts):
        return dataclasses.replace(found, choice=zeros(found.choice))
    return zeros(found)


def blank(patch, evidence):
    if hasattr(Probes, evidence):
        probe = getattr(Probes, evidence)
        patch.setattr(Probes, evidence, lambda *a, **k: blanked(probe(*a, **k)))
        return
    collect = Trainer.collect

    def collect_without(*arguments):
        collected = collect(*arguments)
        played, fact = collected.trajectory, evidence.removeprefix("info.")
        change = {"reward": 0 * played.reward}
        if evidence != "reward":
            change = {"info": played.info | {fact: blanked(played.info[fact])}}
        return collected._replace(trajectory=dataclasses.replace(played, **change))

    patch.setattr(Trainer, "collect", collect_without)


def update(start, name, seed=0, without=None):
    """One update's metrics, its gradient's direction, and whether the weights moved."""
    gradients, descend = [], Optimizer.descend

    def record(self, learner, gradient, *rest):
        gradients.append(flat(gradient))
        return descend(self, learner, gradient, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "descend", record)
        if without:
            blank(patch, without)
        trainer, backbone, state = start(name)
        before = flat(state.learner.params)
        key = jax.random.key(seed)
        state, metrics = trainer.update(key, backbone, state, jnp.zeros(1, int))
    [gradient] = gradients
    moved = (flat(state.learner.params) != before).any()
    return metrics, gradient / (np.linalg.norm(gradient) or 1), moved


def test_every_paper_is_trained_here():
    assert set(EVIDENCE) == set(RECIPES) - {"gigpo", "graph"}  # Those need states.


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_each_method_fits_the_text_task_that_the_catalogue_names(name, task_for, judge):
    check_fit(METHODS[name](), task_for(name), judge)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "evidence"), EVIDENCE.items())
def test_a_papers_evidence_reaches_the_gradient(start, name, evidence):
    # Not every group gives evidence: ProVer's, for one, must hold a rare success.
    for seed in range(8):
        metrics, direction, moved = update(start, name, seed)
        assert np.isfinite(direction).all()
        assert metrics.get("train/log_prob_gap", 0) < 1e-4
        _, without, _ = update(start, name, seed, without=evidence)
        if direction.any() and np.linalg.norm(direction - without) > 0.01:
            break
    else:
        pytest.fail(f"{name} has the same gradient without {evidence}")
    probe = "rescore" if name == "lca" else COSTS.get(evidence, "play")
    assert moved and metrics["train/success"] > 0 and metrics[f"tokens/{probe}"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["info.hits", "judge"])
def test_evidence_that_a_method_ignores_leaves_the_gradient_alone(start, evidence):
    direction = update(start, "grpo")[1]
    assert direction.any()
    np.testing.assert_allclose(
        update(start, "grpo", without=evidence)[1], direction, atol=1e-7
    )


@pytest.mark.slow
def test_a_hint_on_text_replaces_the_prompt(task_for, tokenizer):
    task, model = task_for("taspo"), tiny_model(len(tokenizer), num_layers=1)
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
def test_the_filters_run_on_text(start):
    def filtered(name):
        trainer, backbone, state = start(name, filter=True)
        return PoolSelection(trainer, backbone).apply(KEY, state, Progress(True))[1]

    assert filtered("searchart")["pool/kept"] > 0
    with pytest.raises(ValueError, match="kept none of the 2 problems"):
        filtered("s3_r1")  # A random model cannot read.
