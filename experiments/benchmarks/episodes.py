"""What episodes on text cost around the model: waiting, long runs and many actions.

    python -m experiments.benchmarks.episodes [--repeats=5] [--output=FILE]

The model is SmolLM2-135M's first layer, so that it hides little of the rest.
"""

import copy
import itertools
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from credax._core.options import from_mapping
from credax.rollout import Probes, policy_of
from credax.training import Config, Experiment
from experiments.benchmarks._command import commit
from experiments.benchmarks._drill import Updates
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import spread

REPEATS = flags.DEFINE_integer("repeats", 5, "Rounds after the first, which compiles.")

_MOVES = ("north", "south", "east", "west")
_STEPS, _COPIES = itertools.count(), itertools.count()


class Walk:
    """A walk that never ends. Half of its actions are paid."""

    def __init__(self, pause: float = 0.0, actions: int = 0, recurs: bool = False):
        self._pause, self._recurs = pause, recurs
        self._actions = [f"take coin {n}" for n in range(actions)] or _MOVES

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        self._rng, self._turn = random.Random(seed), 0
        self._slow = random.SystemRandom().randrange(6)
        return self._seen("start"), {"admissible_actions": self._actions}

    def step(self, action: str) -> tuple[str, float, bool, dict[str, Any]]:
        next(_STEPS), random.random()
        time.sleep(self._pause * (self._turn == self._slow))
        self._turn += 1
        return (
            self._seen(action),
            len(action) % 2,
            False,
            {"admissible_actions": self._actions},
        )

    def copy(self) -> "Walk":
        next(_COPIES)
        return copy.deepcopy(self)

    def _seen(self, action: str) -> str:
        room = 0 if self._recurs else self._rng.randrange(1000)
        return f"After {action[:5]} you are in room {room}, which has four doors."


def _experiment(task: str, options: dict[str, Any], groups: int = 8) -> Experiment:
    model = {"pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct", "keep_layers": 1}
    config = {
        "task": task,
        "task_options": options,
        "batch_size": groups,
        "method": "grpo",
    }
    config |= {"model": model | {"freeze_embeddings": True}, "warm_start": {"steps": 0}}
    config |= {"temperature": 20.0, "loss": {"kl_weight": 0}}
    experiment = Experiment(from_mapping(Config, config))
    experiment.check()
    return experiment


def _walk(
    groups: int = 8, env: dict[str, Any] | None = None, **options: Any
) -> Experiment:
    options |= {"make": Walk, "make_options": env or {}, "admissible": True}
    return _experiment("env", options | {"protocol": "lines"}, groups)


def _probes(experiment: Experiment) -> Callable[[], Probes]:
    policy = policy_of(*experiment.load_model(), experiment.config.temperature)
    problems, trainer = (
        jax.numpy.arange(experiment.config.batch_size),
        experiment.trainer(),
    )
    return lambda: Probes(
        policy, experiment.task, problems, group_size=8, generator=trainer.generator()
    )


def _timed(
    work: Callable[[int], Any], clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    times = []
    for number in range(1 + REPEATS.value):
        start = clock()
        jax.block_until_ready(work(number))
        times.append(clock() - start)
    return times[1:]


def slow_steps() -> dict[str, Any]:
    probes, before = _probes(_walk(env={"pause": 2.0}, max_turns=6)), next(_STEPS)
    seconds = _timed(lambda n: probes().play(jax.random.key(n)))
    steps = (next(_STEPS) - before - 1) / (1 + REPEATS.value)
    return {
        "over_one_episode": spread([x / 2 for x in seconds]),
        "repeated_steps": steps - 64 * 6,
    }


def gradient_tokens() -> dict[str, Any]:
    figures, before = {}, next(_COPIES)
    views: dict[str, dict[str, Any]] = {
        "keep_turns": {"keep_turns": 2},
        "no_history": {"history": False},
    }
    for name, options in views.items():
        training = Updates(_walk(4, max_turns=12, **options))
        rows = [training.step() for _ in range(REPEATS.value)]
        figures[name] = spread([x["tokens/learn"] / x["tokens/play"] for x in rows])
    return figures | {"copies": next(_COPIES) - before - 1}


def long_episodes() -> dict[str, Any]:
    seconds, tokens = {}, []
    for turns in (10, 100):
        training = Updates(experiment := _walk(2, max_turns=turns, keep_turns=2))
        first = training.step()
        tokens.append(first["tokens/play"] + first["tokens/learn"])
        seconds[turns] = _timed(lambda _, step=training.step: step(), time.process_time)  # type: ignore[misc]
    played = _probes(experiment)().play(jax.random.key(0))
    size = sum(x.nbytes for x in jax.tree.leaves(played)) / played.truncated.size
    ratios = [long / short for short, long in zip(*seconds.values(), strict=True)]
    return {
        "cpu_ratio": spread(ratios),
        "token_ratio": round(tokens[1] / tokens[0], 1),
        "megabytes": round(size / 1e6, 2),
    }


def many_actions() -> dict[str, Any]:
    options = {"max_turns": 10, "history": False}
    probes = _probes(_walk(1, {"actions": 1000, "recurs": True}, **options))()
    probes.play(key := jax.random.key(0))
    before = int(probes.tokens["play"])
    seconds = _timed(lambda _: probes.play(key))
    return {
        "milliseconds": spread([1000 * x / (8 * 10) for x in seconds]),
        "tokens_when_seen": int(probes.tokens["play"]) - before,
    }


def slow_rewards() -> dict[str, Any]:
    def wait() -> None:
        """Does nothing."""

    def reward(answer: str, record: dict[str, Any]) -> float:
        time.sleep(pause)
        return 0.0

    with tempfile.TemporaryDirectory() as folder:
        records = (json.dumps({"prompt": f"Say {n}."}) for n in range(40))
        (file := Path(folder, "prompts.jsonl")).write_text("\n".join(records))
        options = {"tools": [wait], "reward": reward, "train_files": str(file)}
        probes = _probes(
            _experiment("tools", options | {"max_turns": 1, "max_action_tokens": 2})
        )
        # Each round has a new key, since a repeated episode is not graded again.
        seconds, seeds = {}, itertools.count()
        for pause in (0.0, 0.5):
            seconds[pause] = _timed(
                lambda _: probes().play(jax.random.key(next(seeds)))
            )
    return {
        "added_seconds": spread([b - a for a, b in zip(*seconds.values(), strict=True)])
    }


def main(_: list[str]) -> None:
    parts = slow_steps, gradient_tokens, long_episodes, many_actions, slow_rewards
    figures = {part.__name__: part() for part in parts}
    report({"commit": commit(), "repeats": REPEATS.value} | figures)


if __name__ == "__main__":
    app.run(main)
