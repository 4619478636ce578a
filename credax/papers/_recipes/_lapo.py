"""LAPO's ablation: backward against forward gains, with and without the gate."""

import functools

import jax
import numpy as np

from credax import methods
from credax.papers._benchmarks import SEARCH, adapted, figures
from credax.papers._design import Check, Claim, Recipe, StandIn, Table
from credax.papers._toys import BASELINE, BASELINE_NOTE, GRPO, HOPS, IGPO, LAPO, ORACLE
from credax.rollout import Policy, Probes
from credax.tasks import Task

_KINDS = ("useful", "redundant", "misleading", "useless")
_EPISODES = 1024


def gains_by_kind(
    method: methods.Method, policy: Policy, task: Task
) -> dict[str, np.ndarray]:
    """Returns each episode's mean gain by kind, so that samples are independent."""

    @jax.jit
    def measure(
        key: jax.Array, policy: Policy
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        probes = Probes(policy, task, np.arange(_EPISODES), group_size=1)
        episodes = probes.play(key)
        credit = method.credit(key, None, probes, episodes)
        return credit.evidence["gain"], episodes.info

    gains, info = jax.device_get(measure(jax.random.key(0), policy))
    found = info["hits"].any((-2, -1))[..., None]
    episodes = {"the answer was found": found, "it was not": ~found}
    means = {
        f"{kind} searches, where {name}": np.ma.array(gains, mask=~(info[kind] & where))
        .mean(-1)
        .compressed()
        for name, where in episodes.items()
        for kind in _KINDS
    }
    return {name: samples for name, samples in means.items() if len(samples) > 1}


FORWARD = LAPO.variant("forward", "forward", direction="forward")
UNGATED = LAPO.variant("ungated", "no gate", gate=False)
NEITHER = FORWARD.variant("ungated", "no gate", gate=False)
SHUFFLED = LAPO.shuffled()

TABLE = Table(
    name="lapo",
    title="LAPO's ablation",
    setting=HOPS,
    arms=(BASELINE, LAPO, FORWARD, UNGATED, NEITHER, SHUFFLED, IGPO, ORACLE),
    claims=tuple(
        Claim(LAPO, other)
        for other in (BASELINE, IGPO, FORWARD, UNGATED, NEITHER, SHUFFLED)
    ),
    notes=(
        BASELINE_NOTE,
        "The paper reports that the backward direction and the gate each help, and "
        "work best together. We did not have the figures of that ablation.",
        "The comparison with shuffled credit is our control, not the paper's claim.",
    ),
    check=Check(
        "Leave-one-out gain after the warm start, in nats",
        functools.partial(gains_by_kind, methods.LAPO()),
    ),
)

QUESTIONS = adapted(
    SEARCH,
    "Qwen/Qwen2.5-3B-Instruct",
    {"loss.entropy_weight": 0.001},
    title="Exact match on seven sets of questions",
    unit=1.0,
    arms=(GRPO, IGPO, LAPO, FORWARD, UNGATED, NEITHER),
    published=figures("Mean", "the abstract", lapo="0.326", igpo="0.273")
    | figures("Mean", "second-hand, for Search-R1-instruct", grpo="0.263"),
    stand_ins=(
        StandIn(
            "Training is on Search-R1's NQ and HotpotQA. The paper drew 20,000 "
            "questions each from those, TriviaQA and 2Wiki."
        ),
        StandIn("GRPO with LAPO's settings stands in for Search-R1.", ("grpo",)),
    ),
)

RECIPE = Recipe(
    name="lapo",
    citation="Zhu, Wu and Wang, LAPO, arXiv:2607.13501",
    fidelity="follows the paper's code",
    toys=(TABLE,),
    benchmarks=(QUESTIONS,),
    lacking=(
        "We had no figures for single sets or for the ablation. The baselines' are "
        "the paper's mean less its stated leads."
    ),
)
