"""Measures a policy on held-out episodes."""

import collections
import dataclasses
import itertools
import zlib
from collections.abc import Callable, Mapping, Set

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import replicated
from credax._core.processes import from_all
from credax.rollout import Policy, Probes, episode_metrics
from credax.tasks import FromFiles, HasKinds, Task
from credax.training._experiment import Experiment, Stream
from credax.training._memory import evaluated_together
from credax.trajectory import Trajectory, texts_of

Results = dict[str, np.ndarray]
Spent = dict[str, set[int]]  # Problems, by the name of their held-out set.
_OTHER_KEYS = 2**24
_LEAKING = 0.05


def make_evaluator(
    experiment: Experiment, spent: Spent | None = None
) -> Callable[..., Results]:
    """Returns a function from a policy to `episode_metrics`, on fixed episodes.

    `success/NAME` is that of one set, file or type of task. A reseeded experiment, as
    second argument, picks other episodes without compiling again. Problems that are
    `spent` are not played. With the `starts` of training, it reports the share of
    episodes that begin as one of those did.
    """
    sets = {
        name: _evaluator(experiment, task, (spent or {}).get(name, set()))
        for name, task in experiment.held_out_sets.items()
    }

    def evaluate(
        policy: Policy, seeded: Experiment = experiment, starts: Set[int] = frozenset()
    ) -> Results:
        results = {name: run(policy, seeded) for name, run in sets.items()}
        for result in results.values():
            if (own := result.pop("start", None)) is not None and starts:
                result["seen_in_training"] = np.isin(own, list(starts)).astype(float)
        if "" in results:
            return results[""]
        first = next(iter(results.values()))
        pooled = {
            metric: np.concatenate([x[metric] for x in results.values()])
            for metric in first
            if not metric.startswith("success/")
            and all(metric in x for x in results.values())
        }
        return pooled | {
            "/".join([head, name, *rest]): values
            for name, result in results.items()
            for metric, values in result.items()
            for head, *rest in [metric.split("/")]
        }

    return evaluate


def means(results: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Averages each metric, and the success of the sets, each counting alike."""
    found = {name: float(x.mean(dtype=float)) for name, x in results.items()}
    parts = [x for k, x in found.items() if k.split("/")[:-1] == ["success"]]
    found["episodes"] = len(results["success"])
    return found | ({"mean_success": float(np.mean(parts))} if parts else {})


def starts_of(task: Task, played: Trajectory) -> list[int]:
    """A digest of each group's first observation and state.

    None for a token task, or for one with files, whose split is checked as it is read.
    """
    if played.texts is None or isinstance(task, FromFiles):
        return []
    states = played.info.get("state_id", played.turn_mask)
    texts, states = jax.device_get(replicated((played.texts[:, 0], states[:, 0, 0])))
    return [
        zlib.crc32(texts_of(text)[0].encode() + state.tobytes()) >> 1
        for text, state in zip(texts, states, strict=True)
    ]


def leak_warning(found: Mapping[str, float]) -> str:
    if (share := found.get("seen_in_training", 0)) < _LEAKING:
        return ""
    return (
        f"{share:.0%} of the held-out episodes begin as a training episode did, so "
        "that figure may not be held out"
    )


def evaluated_problems(experiment: Experiment) -> Spent:
    return {
        name: set(itertools.chain(*_problems(experiment, task, _kinds(task), set())))
        for name, task in experiment.held_out_sets.items()
    }


def has_others(experiment: Experiment, spent: Spent) -> bool:
    """Whether each set, file and type has at least half as many problems to spare."""

    def counts(task: Task, without: set[int]) -> collections.Counter[str]:
        kinds = _kinds(task)
        problems = itertools.chain(*_problems(experiment, task, kinds, without))
        return collections.Counter(kinds[x] if kinds else "" for x in problems)

    sets = experiment.held_out_sets.items()
    pairs = ((counts(x, set()), counts(x, spent.get(k, set()))) for k, x in sets)
    return all(2 * left[k] >= n for usual, left in pairs for k, n in usual.items())


def _evaluator(
    experiment: Experiment, task: Task, spent: set[int]
) -> Callable[[Policy, Experiment], Results]:
    """A pool is never played twice over, so that the episodes stay independent."""
    config = experiment.config.eval
    known = _kinds(task)  # Once, since an environment learns them as it is played.
    episodes = len(_problems(experiment, task, known, spent)[0])
    batches = -(-episodes // config.batch_size)
    size = -(-episodes // batches)
    backend, together = experiment.backend, evaluated_together(experiment.config)
    method = experiment.evaluating_method

    def measure(
        policy: Policy, key: jax.Array, problems: jax.Array
    ) -> dict[str, jax.Array]:
        policy = dataclasses.replace(policy, temperature=config.temperature)
        generator = backend.generator(task, together, config.agents)
        probes = Probes(policy, task, problems, group_size=1, generator=generator)
        if method and (own := probes._call(method.evaluate, key, probes)):
            return own
        played = probes.play(key)
        metrics, names = episode_metrics(played), task.role_names
        if starts := starts_of(task, played):
            metrics["start"] = jnp.array(starts)
        if config.agents:
            alone = jnp.eye(len(names), dtype=bool)
            without = probes.replay(key, played, silenced_roles=alone).returns
            for role, name in enumerate(names):
                metrics[f"adds/{name}"] = played.returns - without[..., role]
        return metrics

    run = backend.shared_jit(measure, config, task, method)

    def evaluate(policy: Policy, seeded: Experiment) -> Results:
        first, more = _problems(seeded, task, known, spent)
        padding = seeded.problems(Stream.EVAL, task, 0, batches * size)[episodes:]
        order = np.r_[first, padding]
        problems = np.r_[order, np.resize(more, len(more) + -len(more) % size)]
        key, rows = (
            seeded.key(Stream.EVAL),
            jnp.asarray(problems, int).reshape(-1, size),
        )
        parts = [
            replicated(run(policy, jax.random.fold_in(key, n), batch))
            for n, batch in enumerate(rows, _OTHER_KEYS * bool(spent))
        ]
        played = jax.tree.map(lambda *x: np.concatenate(x).ravel(), *parts)
        results = {name: values[:episodes] for name, values in played.items()}
        if isinstance(task, HasKinds):
            places = np.r_[:episodes, len(order) : len(order) + len(more)]
            kinds = np.array(_kinds(task, problems[places].astype(int).tolist()))
            for kind in sorted(set(kinds.tolist()) - {""}):
                results[f"success/{kind}"] = played["success"][places[kinds == kind]]
        return results

    return evaluate


def _problems(
    experiment: Experiment, task: Task, kinds: list[str], spent: set[int]
) -> tuple[list[int], list[int]]:
    """A sample; and further problems, so that a small set has an even share too."""
    episodes = experiment.config.eval.episodes
    count = task.spec.num_problems or episodes + len(spent)
    shuffled = experiment.problems(Stream.EVAL, task, 0, count).tolist()
    order = [x for x in shuffled if x not in spent]
    by_kind = collections.defaultdict(list)
    for place, problem in enumerate(order if any(kinds) else ()):
        by_kind[kinds[problem]].append(place)
    share = -(-episodes // max(len(by_kind), 1))
    more = (x for places in by_kind.values() for x in places[:share] if x >= episodes)
    return order[:episodes], [order[x] for x in more]


def _kinds(task: Task, problems: list[int] | None = None) -> list[str]:
    """Returns the problems' types. Only the process that played one may know it."""
    if not isinstance(task, HasKinds):
        return []
    asked = range(task.spec.num_problems or 0) if problems is None else problems
    known_to = from_all(lambda: [task.kind(x) for x in asked])
    return [max(x) for x in zip(*known_to, strict=True)]
