"""Reward and blame, without its preference pairs and with a judge that errs."""

from experiments.tables._crew import BLAME, ORACLE, PLANTED, SHARED
from experiments.tables._design import Claim, Paper, Table

NO_PAIRS = BLAME.variant("no_pairs", "no pairs", alternatives=0)
NOISY = BLAME.with_noisy_judge()

TABLE = Table(
    name="reward_and_blame",
    title="Reward and blame: shares for successes, first errors for failures",
    setting=PLANTED,
    arms=(SHARED, BLAME, NO_PAIRS, NOISY, ORACLE),
    paper=Paper(
        citation="Yang et al., arXiv:2511.10687",
        measured="no figures were published",
        figures={},
        fidelity="after the paper",
        reconstructed=True,
        claims=(Claim(BLAME, SHARED), Claim(BLAME, NO_PAIRS), Claim(NOISY, SHARED)),
    ),
    notes=(
        "The team is that of the [team leaderboard](teams.md), which has the audit.",
        "The judge reads the task's exact labels, free of charge.",
    ),
)
