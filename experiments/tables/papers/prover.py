"""ProVer with an informed proposer, a noisy one and a random one."""

from experiments.tables._design import Arm, Claim, Paper, Table
from experiments.tables._hops import BASELINE, BASELINE_NOTE, DR_GRPO, HOPS, ORACLE

PROVER = Arm("prover", "ProVer", "prover")
RANDOM = PROVER.variant("random", "random segments", proposer="random")
NOISY = PROVER.with_noisy_judge()

TABLE = Table(
    name="prover",
    title="ProVer: verified segments",
    setting=HOPS,
    arms=(BASELINE, DR_GRPO, PROVER, RANDOM, NOISY, ORACLE),
    paper=Paper(
        citation="Jung et al., ProVer, arXiv:2609.36178",
        measured="Qwen3.5-4B, mean percent on ALFWorld, WebShop and SearchQA",
        figures={
            "grpo": "60.12; 59.79 with ProVer's rollout budget (second-hand)",
            "prover": "64.40 (second-hand)",
            "prover_random": "about 59.7 (second-hand)",
        },
        fidelity="follows reports of the paper",
        claims=(
            Claim(PROVER, BASELINE),
            Claim(PROVER, DR_GRPO),
            Claim(PROVER, RANDOM),
            Claim(RANDOM, BASELINE),
            Claim(NOISY, BASELINE),
        ),
    ),
    notes=(
        BASELINE_NOTE,
        "The informed proposer takes the last run of useful searches.",
        "The comparison at equal tokens is the paper's budget-matched GRPO.",
        "ProVer does not divide by the group's std, so Dr. GRPO is nearer to it.",
        "Random segments are a control: they should not beat GRPO.",
    ),
)
