"""TASPO, after a warm start that teaches the policy to read hints."""

from typing import Any

import jax
import numpy as np

from credax import methods
from credax.papers._benchmarks import (
    ALFWORLD,
    JUDGE,
    JUDGE_SERVER,
    SEARCH,
    SECOND_HAND,
    adapted,
    figures,
    ours,
)
from credax.papers._design import (
    SLOWED_NOTE,
    Arm,
    Check,
    Claim,
    EpisodeSize,
    Recipe,
    StandIn,
    Table,
)
from credax.papers._toys import GRPO, ORACLE, SCRIPTED_GIGPO, hops_with
from credax.rollout import Policy, Probes
from credax.tasks import Task

_GROUPS = 512


def shifts_by_kind(policy: Policy, task: Task) -> dict[str, np.ndarray]:
    """Returns each group's mean shift by kind, so that samples are independent."""

    @jax.jit
    def measure(key: jax.Array, policy: Policy) -> tuple[jax.Array, dict]:
        probes = Probes(policy, task, np.arange(_GROUPS), group_size=4)
        episodes = probes.play(key)
        credit = methods.TASPO().credit(key, None, probes, episodes)
        return credit.evidence["shift"], episodes.info

    shifts, info = jax.device_get(measure(jax.random.key(0), policy))
    kinds = {
        "searches for the next link": info["eligible"] & (info["grade"] == 3),
        "other searches": info["eligible"] & (info["grade"] < 3),
        "right answers": info["success"],
        "wrong answers": info["answered"] & ~info["success"],
    }
    means = {
        name: np.ma.array(shifts, mask=~kind | (shifts == 0)).mean((1, 2)).compressed()
        for name, kind in kinds.items()
    }
    return {name: samples for name, samples in means.items() if len(samples) > 1}


TASPO = Arm("taspo", "TASPO", "taspo", changes={"loss.aggregation": "sequence_mean"})
PER_TOKEN = TASPO.variant("per_token", "a weight per token", per_token=True)
FLAT = TASPO.variant("flat", "strength 0", strength=0.0)

TABLE = Table(
    name="taspo",
    title="TASPO: credit from a sibling's hint",
    setting=hops_with("hops_hints", {"hint_rate": 0.25}, 34_000, {}),
    arms=(GRPO, TASPO, PER_TOKEN, FLAT, ORACLE, ORACLE.slowed(1e-3)),
    claims=(Claim(TASPO, GRPO), Claim(TASPO, PER_TOKEN), Claim(TASPO, FLAT)),
    notes=(
        "A quarter of the demonstrations have the chain before the prompt, and follow "
        "it. No episode in training or evaluation has a hint.",
        "A hint lists a successful sibling's useful searches and its answer. That is "
        "like the paper's weaker ablations.",
        "TASPO's loss is a mean over turns, and GRPO's over tokens. Strength 0 is GRPO "
        "with TASPO's loss; it is our control.",
        SLOWED_NOTE,
    ),
    check=Check("Shift under a hint after the warm start, in nats", shifts_by_kind),
)

_MODEL, _SOURCE = "Qwen/Qwen2.5-3B-Instruct", "the table in the paper's repository"
_ANALYSED = Arm("taspo", "TASPO", "taspo", {"analyser": True})
_BY_TOKEN = _ANALYSED.variant("per_token", "a weight per token", per_token=True)
_SHARED: dict[str, Any] = {
    "arms": (
        GRPO,
        SCRIPTED_GIGPO,
        _ANALYSED,
        _BY_TOKEN,
        _ANALYSED.variant("sibling", "a sibling's actions as the hint", analyser=False),
    ),
    "small": {"method_options.analyser": False},  # It takes a large model.
    "servers": (JUDGE_SERVER,),
    "stand_ins": (
        StandIn(
            "The analyser is your judge, with our prompts.",
            (_ANALYSED.name, _BY_TOKEN.name),
        ),
        ours("the KL weight and the limits on an episode"),
    ),
}

GAMES = adapted(
    ALFWORLD,
    _MODEL,
    JUDGE | {"task_options.keep_turns": 0},  # A hint is scored over one context.
    published=figures("Seen", _SOURCE, grpo="71.8", gigpo="84.1", taspo="86.2")
    | figures("Seen", SECOND_HAND, taspo_per_token="6.6 below TASPO"),
    episode=EpisodeSize(32_768, 1, 8000),
    **_SHARED,
)
QUESTIONS = adapted(
    SEARCH,
    _MODEL,
    JUDGE
    | {"task_options.reward": "exact_match"}
    | {"steps": 150, "batch_size": 128, "group_size": 8},
    published=figures("Mean", _SOURCE, grpo="36.4", gigpo="42.6", taspo="46.4")
    | figures("Mean", SECOND_HAND, taspo_per_token="0.5 below TASPO"),
    **_SHARED,
)

RECIPE = Recipe(
    name="taspo",
    citation="Yang et al., TASPO, arXiv:2608.31077",
    fidelity="follows the paper's code, with our own prompts for its analyser",
    toys=(TABLE,),
    benchmarks=(
        GAMES,
        QUESTIONS,
    ),
    lacking=("credax has no WebShop."),
)
