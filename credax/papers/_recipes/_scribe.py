"""SCRIBE under judges as steady as those that the paper measured."""

from credax.papers._benchmarks import (
    JUDGE,
    JUDGE_SERVER,
    MATH,
    SMALL_JUDGE,
    adapted,
    figures,
    ours,
)
from credax.papers._design import Arm, Claim, Recipe, StandIn, Table
from credax.papers._toys import BASELINE, BASELINE_NOTE, GRPO, HOPS, ORACLE


def noise_for(agreement: float) -> float:
    """Returns the noise at which two readings of four grades have that agreement."""
    return round(0.75 * (1 - ((4 * agreement - 1) / 3) ** 0.5), 3)


SCRIBE = Arm("scribe", "SCRIBE", "scribe")
STEADY = SCRIBE.variant("steady", "93.7% agreement", noise=noise_for(0.937))
UNSTEADY = SCRIBE.variant("unsteady", "71.8% agreement", noise=noise_for(0.718))

TABLE = Table(
    name="scribe",
    title="SCRIBE: the worth of a steady judge",
    setting=HOPS,
    arms=(BASELINE, SCRIBE, STEADY, UNSTEADY, ORACLE),
    claims=(
        Claim(STEADY, UNSTEADY),
        Claim(SCRIBE, BASELINE),
        Claim(UNSTEADY, BASELINE),
    ),
    notes=(
        BASELINE_NOTE,
        "Each turn is a subgoal, of searching or of answering, and has an exact grade. "
        "The two noisy judges agree with themselves as often as the paper's did with "
        "and without rubrics.",
        "This tests only what a steadier reward is worth. That rubrics steady a "
        "language model cannot be shown without one.",
    ),
)

_ONE_RUBRIC = {"work": "3: it is sound. 2: a small slip. 1: a serious gap. 0: wrong."}

SUMS = adapted(
    MATH,
    "Qwen/Qwen3-4B-Instruct-2507",
    JUDGE,
    # A small model cannot write rubrics.
    small=SMALL_JUDGE | {"method_options.rebuild_every": 0, "group_size": 2},
    arms=(
        GRPO,
        Arm("prm", "One rubric for all", "scribe", {"rubrics": _ONE_RUBRIC}),
        Arm("scribe", "SCRIBE", "scribe", {"rebuild_every": 1000}),
    ),
    published=figures("MATH-500", "the paper's repository", prm="92.3", scribe="95.8"),
    servers=(JUDGE_SERVER,),
    steps=('Run `pip install "credax[skills]"`.',),
    stand_ins=(
        StandIn("A plan and an answer stand in for subgoals, and there are no tools."),
        StandIn("Your judge is the router too, and skills are clustered by TF-IDF."),
        ours("the training set and the settings"),
    ),
)

RECIPE = Recipe(
    name="scribe",
    citation="Jiang and Ferraro, SCRIBE, arXiv:2601.03555",
    fidelity="follows reports of the paper",
    toys=(TABLE,),
    benchmarks=(SUMS,),
    lacking=("credax has no task for BFCL, and AIME25 is left out."),
)
