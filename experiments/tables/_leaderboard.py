"""Every single-agent method on `hops`."""

from experiments.tables._design import Arm, Table
from experiments.tables._hops import GRPO, HOPS, IGPO, LAPO, ORACLE

MT_GRPO = Arm("mt_grpo", "MT-GRPO on labels", "mt_grpo", {"label": "useful"})

LEADERBOARD = Table(
    name="leaderboard",
    title="Leaderboard on hops",
    setting=HOPS,
    arms=(
        GRPO,
        Arm("dr_grpo", "Dr. GRPO", "dr_grpo", aggregation="constant"),
        Arm("rloo", "RLOO", "rloo"),
        Arm("turn_rloo", "Turn RLOO", "turn_rloo"),
        Arm("ppo", "PPO with a critic", "ppo", cost=1.8),
        Arm("gigpo", "GiGPO", "gigpo"),
        IGPO,
        MT_GRPO,
        MT_GRPO.with_noisy_judge(),
        Arm("monte_carlo", "Monte-Carlo steps", "monte_carlo", cost=5),
        Arm("difference", "Difference rewards", "difference", cost=2.5),
        LAPO,
        LAPO.shuffled(),
        Arm("shapley", "Shapley", "shapley", cost=2.5),
        ORACLE,
    ),
    notes=(
        "In training only the answer is paid, so turn RLOO is RLOO there. The audit's "
        "task also pays for each link, which tells the two apart.",
        "MT-GRPO needs turn rewards. It reads the task's labels of useful searches, as "
        "the oracle does, and is charged no tokens for them.",
        "IGPO, LAPO and Shapley read the gold answer.",
        "In training, PPO's critic starts from nothing. The audit fits it first, free "
        "of charge.",
        "Every option but the learning rate is the method's default. The KL weight is "
        "the same for all, so it counts for more where advantages are not scaled.",
    ),
    audited=True,
)
