"""Finds ProcessBench's first errors with heads that were trained on outcomes alone.

    python -m experiments.benchmarks.first_error \
        --output=experiments/results/first_error.json

The model is frozen, so its features are computed once, and kept in `--features`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags

import credax
from credax.cli._config import read_config_file, resolve
from credax.losses._reward_model import POOLINGS
from credax.models import Transformer
from credax.models._scoring import step_features
from credax.rollout import demonstrate
from credax.tasks import Task
from credax.training._experiment import Experiment
from experiments.benchmarks._report import report

FEATURES = flags.DEFINE_string("features", "runs/first_error", "A folder, to resume.")
CHAINS = flags.DEFINE_integer("chains", 800, "The first so many are trained on.")
CONFIG = Path(__file__).parents[1] / "configs/gsm8k_lca.py"
_UNSEEN = 160  # Further chains of GSM8K, to show whether a head learned anything.
_CHUNK, _RESAMPLES, _STEPS, _RATE, _PENALTY = 40, 5, 300, 0.003, 0.1


class Chains(NamedTuple):
    features: np.ndarray
    mask: np.ndarray
    correct: np.ndarray
    first_error: np.ndarray
    lengths: np.ndarray


def read(model: Transformer, task: Task, count: int, folder: Path) -> Chains:
    folder.mkdir(parents=True, exist_ok=True)
    parts = []
    for start in range(0, count, _CHUNK):
        end = min(start + _CHUNK, count)
        if not (path := folder / f"{start}-{end}.npz").exists():
            played = demonstrate(jax.random.key(0), task, np.arange(start, end))[:, 0]
            off_track = played.info.get("off_track", ~played.turn_mask)
            part = Chains(
                np.asarray(step_features(model, played)),
                np.asarray(played.turn_mask),
                np.asarray(played.returns > 0),
                np.asarray(credax.lca_first_error(off_track, played.turn_mask)),
                np.asarray(played.to_turns(played.action_mask)),
            )
            np.savez(partial := folder / "partial.npz", *part)
            partial.replace(path)
        parts.append(np.load(path).values())
    return Chains(*map(np.concatenate, zip(*parts, strict=True)))


def fit(train: Chains, pooling: str) -> Callable[[Chains], np.ndarray]:
    """A linear head on standardised features, by full-batch Adam with an L2 penalty."""
    real = train.features[train.mask]
    mean, std, optimizer = real.mean(0), real.std(0), optax.adam(_RATE)

    def loss(head: jax.Array, x: jax.Array) -> jax.Array:
        logits = x @ head[1:] + head[0]
        losses = credax.lca_loss(logits, train.correct, train.mask, pooling=pooling)
        return losses.mean() + _PENALTY * jnp.square(head[1:]).sum()

    @jax.jit
    def step(head: jax.Array, state: Any, x: jax.Array) -> tuple[jax.Array, Any]:
        updates, state = optimizer.update(jax.grad(loss)(head, x), state)
        return head + updates, state

    head, x = jnp.zeros(1 + len(mean)), jnp.asarray((train.features - mean) / std)
    state = optimizer.init(head)
    for _ in range(_STEPS):
        head, state = step(head, state, x)
    return lambda chains: np.asarray(
        jax.nn.sigmoid((chains.features - mean) / std @ head[1:] + head[0])
    )


def accuracy(test: Chains, named: np.ndarray, suspect: np.ndarray) -> dict[str, float]:
    """`named` may be -1; `suspect` is the guess, once told that there is an error."""
    wrong = test.first_error >= 0
    return {
        "with_error": float((named == test.first_error)[wrong].mean()),
        "without": float((named == -1)[~wrong].mean()),
        "suspect": float((suspect == test.first_error)[wrong].mean()),
    }


def baselines(test: Chains) -> dict[str, list[dict[str, float]]]:
    steps = test.mask.sum(-1)
    guesses: dict[str, Any] = {
        "first step": [0 * steps],
        "second step": [np.minimum(steps - 1, 1)],
        "last step": [steps - 1],
        "longest step": [test.lengths.argmax(-1)],
        "any step": np.random.default_rng(0).integers(steps, size=(100, len(steps))),
    }
    guesses["no step"] = [0 * steps - 1]
    return {n: [accuracy(test, x, x) for x in each] for n, each in guesses.items()}


def main(_: list[str]) -> None:
    experiment = Experiment(resolve(read_config_file(str(CONFIG)), {}))
    backbone, params = experiment.load_model()
    model, task = backbone.model(params), experiment.task
    folder, held_out = Path(FEATURES.value), task.held_out
    pool = read(model, task, CHAINS.value + _UNSEEN, folder / "train")
    train = Chains(*(x[: CHAINS.value] for x in pool))
    unseen = Chains(*(x[CHAINS.value :] for x in pool))
    test = read(model, held_out, held_out.spec.num_problems or 0, folder / "test")

    heads: dict[str, list[dict[str, float]]] = {pooling: [] for pooling in POOLINGS}
    for seed in range(_RESAMPLES):
        rows = np.random.default_rng(seed).integers(CHAINS.value, size=CHAINS.value)
        for pooling, scores in heads.items():
            probs_of = fit(Chains(*(x[rows] for x in train)), pooling)
            probs = probs_of(test)
            named = np.asarray(credax.lca_first_error(probs, test.mask))
            rises = np.where(test.mask, np.diff(probs, prepend=0), -2)
            worst = np.where(unseen.mask, probs_of(unseen), 0).max(-1)
            ordered = worst[~unseen.correct, None] > worst[unseen.correct]
            scores.append(
                accuracy(test, named, rises.argmax(-1))
                | {"outcome_auroc": float(ordered.mean())}
            )
    results = {
        "train": {"chains": CHAINS.value, "correct": int(train.correct.sum())},
        "with_error": int((test.first_error >= 0).sum()),
        "without": int((test.first_error < 0).sum()),
        "heads": heads,
        "baselines": {
            name: {key: float(np.mean([x[key] for x in each])) for key in each[0]}
            for name, each in baselines(test).items()
        },
    }
    report(results)


if __name__ == "__main__":
    app.run(main)
