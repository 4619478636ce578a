"""Counterfactual Shapley on a language task, which its paper does not try."""

from experiments.tables._design import Arm, Claim, Paper, Table
from experiments.tables._hops import GRPO, HOPS, ORACLE, PPO

PHI_PPO = Arm("phi_ppo", "Counterfactual Shapley", "counterfactual_shapley", cost=2.5)
FRESH = PHI_PPO.variant("fresh", "fresh luck", luck="fresh")
REPLAY = PHI_PPO.variant("replay", "prioritised replay", buffer_size=256)

TABLE = Table(
    name="counterfactual_shapley",
    title="Counterfactual Shapley on hops",
    setting=HOPS,
    arms=(GRPO, PPO, PHI_PPO, FRESH, REPLAY, ORACLE),
    paper=Paper(
        citation="Li, Lee and Bareinboim, arXiv:2607.16999",
        measured="only small MDPs, which [have a page of their own](mdps.md)",
        figures={},
        fidelity="follows the paper",
        claims=(
            Claim(PHI_PPO, PPO),
            Claim(PHI_PPO, GRPO),
            Claim(PHI_PPO, FRESH),
            Claim(REPLAY, PHI_PPO),
        ),
    ),
    notes=(
        "These comparisons carry the paper's claims to a task that it did not try.",
        "The state is the whole transcript, so a replay that has departed from its "
        "episode never rejoins it.",
    ),
)
