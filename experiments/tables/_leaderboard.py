"""Every method that fits `hops` or a planted team, and Shapley values up close."""

import dataclasses
import functools

from credax.methods import ShapleyTurns
from credax.papers._design import Arm, Audit, Check, Table
from credax.papers._recipes._abseeker import ABSEEKER
from credax.papers._recipes._iapo import IAPO
from credax.papers._recipes._lapo import gains_by_kind
from credax.papers._recipes._prover import PROVER
from credax.papers._recipes._scribe import SCRIBE
from credax.papers._toys import (
    BASELINE,
    BASELINE_NOTE,
    BLAME,
    C3,
    DIFFERENCE,
    DR_GRPO,
    GIGPO,
    HOPS,
    IGPO,
    LAPO,
    MONTE_CARLO,
    ORACLE,
    PHI_PPO,
    PLANTED,
    PPO,
    RLOO,
    SHAPLEY,
    SHARED,
    SHARED_RAW,
    SHARP,
    TALLY,
    crew_audit,
)

MT_GRPO = Arm("mt_grpo", "MT-GRPO on labels", "mt_grpo", {"label": "useful"})
_METHODS = (
    BASELINE,
    DR_GRPO,
    RLOO,
    Arm("turn_rloo", "Turn RLOO", "turn_rloo"),
    PPO,
    GIGPO,
    TALLY,
    IGPO,
    MT_GRPO,
    MT_GRPO.with_noisy_judge(),
    MONTE_CARLO,
    DIFFERENCE,
    LAPO,
    LAPO.shuffled(),
    SHAPLEY,
    IAPO,
    PROVER,
    ABSEEKER,
    SCRIBE,
    PHI_PPO,
    Arm("spader", "SPADER", "spader"),
    Arm("s3_r1", "S³-R1's reward", "s3_r1"),
    Arm("searchart", "SearchArt's reward", "searchart"),
    ORACLE,
)

LEADERBOARD = Table(
    name="leaderboard",
    title="Leaderboard on hops",
    setting=HOPS,
    arms=(*_METHODS, Arm("grpo_tuned", "GRPO, at the grid's rate", "grpo")),
    notes=(
        BASELINE_NOTE,
        "In training only the answer is paid, so turn RLOO is RLOO there. The audit's "
        "task also pays for each link, which tells the two apart.",
        "MT-GRPO needs turn rewards. It reads the task's labels of useful searches, as "
        "the oracle does, and is charged no tokens for them.",
        "IAPO, ProVer, ABSeeker, SCRIBE, S³-R1 and SearchArt read exact labels too, "
        "free of charge. The first four meet a noisy judge in their own tables.",
        "IGPO, LAPO, Shapley and SPADER read the gold answer; here there is only one.",
        "TASPO needs hints, CAPF feedback and the two filters a pool. This task has "
        "none of those, so they stand in their own tables alone.",
        "In training, a critic starts from nothing. The audit fits it first, free of "
        "charge.",
        "Every option but the learning rate is the method's default. The KL weight is "
        "the same for all, so it counts for more where advantages are not scaled.",
    ),
    audit=Audit(arms=_METHODS),
)


AGENT_SHAPLEY = Arm("agent_shapley", "Shapley", "agent_shapley")
SAMPLED = AGENT_SHAPLEY.variant("sampled", "18 coalitions", budget=18)
MASKED = Arm("masked_critic", "Masked critic", "masked_critic")

TEAM_LEADERBOARD = Table(
    name="teams",
    title="Team leaderboard on crew",
    setting=PLANTED,
    arms=(SHARED, SHARP, BLAME, MASKED, C3, AGENT_SHAPLEY, SAMPLED, ORACLE),
    audit=crew_audit(
        "planner",
        (
            SHARED,
            SHARED_RAW,
            SHARP,
            BLAME,
            MASKED.variant("raw", "not standardised", standardise=False),
            Arm("c3", "C3", "c3"),
            AGENT_SHAPLEY,
            AGENT_SHAPLEY.variant("raw", "not standardised", standardise=False),
            ORACLE,
        ),
        workers=2,
    ),
    notes=(
        "A planner hears four workers: one with a clue of its own, a redundant pair, "
        "and a saboteur that holds a forged fact half the time. All share one model.",
        "A worker's turn is harmful if it claims a false digit, and idle if it claims "
        "nothing.",
        "Shared reward is GRPO: every agent gets the team's advantage.",
        "The oracle and reward-and-blame read the task's exact labels, free of charge.",
        "The oracle's label ranks news above silence or a repetition, and those above "
        "a false claim.",
        "CCPO, SEPO, routing, DAC and ILR need other teams, and stand in their own "
        "tables.",
    ),
)


_WATCHED = {
    "eval/truncated": "Episodes without an answer",
    "eval/useful": "Useful searches",
    "eval/useless": "Useless searches",
}

SHAPLEY_TABLE = Table(
    name="shapley",
    title="Exact Shapley values in LAPO's rule",
    setting=dataclasses.replace(HOPS, watched=_WATCHED),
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
        "[LAPO's table](lapo.md) has the leave-one-out gains of the same episodes.",
    ),
    check=Check(
        "Shapley value after the warm start, in nats",
        functools.partial(gains_by_kind, ShapleyTurns()),
    ),
)
