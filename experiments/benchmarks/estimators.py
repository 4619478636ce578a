"""Measures the pure functions beside shapiq, scikit-learn and verl, in one run.

python -m experiments.benchmarks.estimators [--games=100] [--output=FILE]

On Python 3.12, shapiq has newer approximators; install `lightgbm` and
`xgboost==3.4.1` for them. With xgboost 3.5.0, shapiq 1.8's RegressionMSR returns values
that do not sum to the game's worth.
"""

import functools
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shapiq.approximator
import torch
from absl import app, flags
from sklearn.linear_model import Lasso
from verl.trainer.ppo.core_algos import compute_gae_advantage_return

import credax
from experiments.benchmarks._games import GAMES
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import spread, timed

COUNT = flags.DEFINE_integer("games", 100, "Games of each kind.", lower_bound=2)
REPEATS = flags.DEFINE_integer("repeats", 5, "Timed rounds.", lower_bound=1)

PLAYERS, BUDGET, BATCH = 12, 256, 256
BITS = 2 ** np.arange(PLAYERS)
SAMPLERS = ("kernel", "stratified", "permutation")
PAIRABLE = ("KernelSHAP", "kADDSHAP", "UnbiasedKernelSHAP", "SVARM")
PEERS = {
    name + ", paired" * paired: functools.partial(
        getattr(shapiq.approximator, name), pairing_trick=paired
    )
    for name in PAIRABLE
    for paired in (True, False)
} | {
    name: getattr(shapiq.approximator, name)
    for name in ("PermutationSamplingSV", "StratifiedSamplingSV", "OwenSamplingSV")
}
NEWEST: dict[str, Any] = {
    "LeverageSHAP": {},
    "OddSHAP": {},
    "RegressionMSR": {"index": "SV"},
}
PEERS |= {
    name: functools.partial(getattr(shapiq.approximator, name), **options)
    for name, options in NEWEST.items()
    if hasattr(shapiq.approximator, name)
}

EXACT_20 = """
import jax, credax
weights = jax.random.normal(jax.random.key(0), (20, 16))
credax.shapley(lambda kept: jax.numpy.tanh(kept @ weights).sum(), 20).values.tolist()
print(*[line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line])
"""


def peer_shapley(name: str, seed: int, game: Callable[..., np.ndarray]) -> list[float]:
    result = PEERS[name](n=PLAYERS, random_state=seed).approximate(BUDGET, game)
    return [result[(player,)] for player in range(PLAYERS)]


def estimate(tables: np.ndarray, sampler: str, budget: int) -> credax.Attribution:
    keys = jax.random.split(jax.random.key(0), len(tables))
    plan = credax.sampled_shapley_plan(keys, PLAYERS, budget=budget, sampler=sampler)
    return plan.attribute(np.take_along_axis(tables, np.asarray(plan.masks) @ BITS, -1))


def mean_and_error(values: np.ndarray) -> list[float]:
    error = values.std(ddof=1) / np.sqrt(len(values))
    return [round(float(x), 4) for x in (values.mean(), error)]


def accuracy(game: Callable[..., np.ndarray]) -> dict[str, Any]:
    """Every estimator reads the same tables. Figures are means with standard errors."""
    exact = credax.shapley_plan(PLAYERS)
    kept, rng = np.asarray(exact.masks, int), np.random.default_rng(2026)
    tables = np.stack([game(rng, kept) for _ in range(COUNT.value)])
    truth = np.asarray(exact.attribute(tables).values)

    def error(values: Any) -> np.ndarray:
        return np.linalg.norm(values - truth, axis=1) / np.linalg.norm(truth, axis=1)

    def coverage(result: credax.Attribution) -> float:
        return round(
            float((abs(result.values - truth) <= 1.96 * result.stderr).mean()), 3
        )

    def look_up(table: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return table[np.atleast_2d(masks) @ BITS]

    games = [functools.partial(look_up, table) for table in tables]
    ours = {sampler: estimate(tables, sampler, BUDGET) for sampler in SAMPLERS}
    errors = {name: error(result.values) for name, result in ours.items()} | {
        name: error([peer_shapley(name, *game) for game in enumerate(games)])
        for name in PEERS
    }
    best = min(PEERS, key=lambda name: errors[name].mean())
    return {
        "relative_error": {name: mean_and_error(x) for name, x in errors.items()},
        "best_peer": best,
        "best_peer_less_kernel": mean_and_error(errors[best] - errors["kernel"]),
        "coverage": {name: coverage(result) for name, result in ours.items()},
        "kernel_coverage_by_budget": {
            budget: coverage(estimate(tables, "kernel", budget))
            for budget in (46, 64, 128, 1024)
        },
    }


def race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> dict[str, Any]:
    """The two take turns, so that drift in the machine hits both."""
    (mine, first_call), (peers, _) = timed(ours), timed(theirs)
    rounds = [(timed(ours)[1], timed(theirs)[1]) for _ in range(REPEATS.value)]
    return {
        "credax_first_call_seconds": round(first_call, 2),
        "credax_ms": spread([1e3 * seconds for seconds, _ in rounds]),
        "peer_ms": spread([1e3 * seconds for _, seconds in rounds]),
        "speedup": spread([peer / seconds for seconds, peer in rounds]),
        "max_difference": float(np.abs(mine - peers).max()),
    }


def shapley_speed() -> dict[str, Any]:
    """Both sides draw new coalitions for every game, and evaluate its network."""
    rng = np.random.default_rng(0)
    inner, outer = rng.normal(size=(BATCH, PLAYERS, 16)), rng.normal(size=(BATCH, 16))

    def network(kept: Any, inner: Any, outer: Any, tanh: Any = jnp.tanh) -> Any:
        return tanh(kept @ inner) @ outer

    @jax.jit
    def ours(key: jax.Array, *weights: jax.Array) -> credax.Attribution:
        keys = jax.random.split(key, BATCH)
        return credax.sampled_shapley(
            keys, network, PLAYERS, budget=BUDGET, args=weights
        )

    games = [
        functools.partial(network, inner=first, outer=second, tanh=np.tanh)
        for first, second in zip(inner, outer, strict=True)
    ]
    result = race(
        lambda: ours(jax.random.key(0), inner, outer).values,
        lambda: [
            peer_shapley("KernelSHAP, paired", *game) for game in enumerate(games)
        ],
    )
    del result["max_difference"]  # Both are random.
    return result


def lasso_speed() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    masks = 1.0 * (rng.random((BATCH, 64, 30)) < 0.5)
    worth = masks[..., :3] @ [2, -1, 1.5] + rng.normal(0, 0.1, (BATCH, 64))
    ours = jax.jit(functools.partial(credax.fit_lasso, standardise=False))
    return race(
        lambda: ours(masks, worth),
        lambda: [
            Lasso(0.01).fit(x, y).coef_ for x, y in zip(masks, worth, strict=True)
        ],
    )


def gae_speed() -> dict[str, Any]:
    """Both sides whiten, and each starts from arrays of its own kind."""
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, 1024, 1024)).astype(np.float32)
    mask = (rng.random((1024, 32)) < 0.7).repeat(32, axis=1)
    arrays = [jnp.asarray(x) for x in (rewards, values, mask)]
    tensors = [torch.tensor(x, dtype=torch.float32) for x in (rewards, values, mask)]

    @jax.jit
    def ours(rewards: jax.Array, values: jax.Array, mask: jax.Array) -> credax.GAE:
        result = credax.gae(rewards, values, mask, gamma=0.99, lam=0.95)
        return credax.GAE(credax.whiten(result.advantages, mask), result.targets)

    def theirs() -> torch.Tensor:
        return compute_gae_advantage_return(*tensors, 0.99, 0.95)[0] * tensors[2]

    return race(lambda: ours(*arrays).advantages, theirs)


def main(argv: list[str]) -> None:
    warnings.simplefilter("ignore")  # shapiq warns for every game.
    packages = ("jax", "shapiq", "scikit-learn", "verl", "torch")
    peak_kib = subprocess.check_output([sys.executable, "-c", EXACT_20])
    report(
        {
            "device": jax.default_backend(),
            "cores": os.cpu_count(),
            "versions": {name: version(name) for name in packages},
            "games": COUNT.value,
            "repeats": REPEATS.value,
            "accuracy": {game.__name__: accuracy(game) for game in GAMES},
            "sampled_shapley_256_games": shapley_speed(),
            "lasso_256_games": lasso_speed(),
            "gae_1024_by_1024": gae_speed(),
            "exact_shapley_20_players_peak_mb": round(int(peak_kib) * 1024 / 1e6),
        }
    )


if __name__ == "__main__":
    app.run(main)
