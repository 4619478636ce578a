"""Why some runs of exact Shapley stop answering."""

import dataclasses

import jax
import numpy as np

from credax import methods
from credax.credit import lapo_process_credit
from credax.rollout import Policy, Probes
from credax.tasks import Task
from experiments.tables._design import Check, Table
from experiments.tables._hops import (
    BASELINE,
    BASELINE_NOTE,
    HOPS,
    LAPO,
    ORACLE,
    SHAPLEY,
)

_GROUPS = 128


def mean_turn_terms(policy: Policy, task: Task) -> dict[str, np.ndarray]:
    """Each group gives one sample: the mean over its searches. An answer gets 0."""

    @jax.jit
    def measure(key: jax.Array, policy: Policy) -> dict[str, jax.Array]:
        probes = Probes(policy, task, np.arange(_GROUPS), group_size=8)
        episodes = probes.play(key)
        searches, means = episodes.info["eligible"], {}
        for name, method in {
            "LAPO": methods.LAPO,
            "Shapley": methods.ShapleyTurns,
        }.items():
            gains = method().credit(key, None, probes, episodes).evidence["gain"]
            for label, gate in {name: True, f"{name}, no gate": False}.items():
                terms = lapo_process_credit(gains, searches, gate=gate)
                means[label] = terms.mean((-2, -1), where=searches)
        return means

    return jax.device_get(measure(jax.random.key(0), policy))


TABLE = Table(
    name="shapley",
    title="Exact Shapley values, and LAPO's gate",
    setting=dataclasses.replace(
        HOPS, watched={"eval/truncated": "Episodes without an answer"}
    ),
    arms=(
        BASELINE,
        LAPO,
        SHAPLEY,
        SHAPLEY.variant("ungated", "no gate", gate=False).at_rate(1e-3),
        ORACLE,
    ),
    notes=(
        BASELINE_NOTE,
        "The arm without a gate has the rate that the grid chose for Shapley at equal "
        "updates.",
    ),
    check=Check("A search's mean turn term after the warm start", mean_turn_terms),
)
