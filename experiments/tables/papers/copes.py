"""CoPES against plain evolution strategies, at the same step and at a matching one."""

import dataclasses

from credax.training import EvalConfig
from experiments.tables._design import Arm, Claim, Paper, Table
from experiments.tables._small import small_setting

_SIGMA = 0.006
ES = Arm("es", "ES", "copes", {"num_parts": 1, "sigma": _SIGMA}, cost=3)
MATCHED = dataclasses.replace(ES, name="es_matched", label="ES, twice the step", pace=2)
COPES = Arm("copes", "CoPES", "copes", {"sigma": _SIGMA}, cost=3)
PER_PART = COPES.variant("per_part", "standardised by part", per_part=True)
ORACLE = Arm("oracle", "Oracle", "oracle", pace=1 / 3, cost=5)

TABLE = Table(
    name="copes",
    title="CoPES: evolution strategies over parts of the weights",
    setting=dataclasses.replace(
        small_setting(
            "memory",
            210_000,
            watched={},
            steps=30,
            batch_size=8,
            group_size=40,
            eval=EvalConfig(every=10, episodes=512, batch_size=512, temperature=0.0),
        ),
        name="memory_evolved",
        learning_rates=(_SIGMA / 2,),
        tuning_seeds=(100,),
    ),
    arms=(ES, COPES, MATCHED, PER_PART, ORACLE),
    paper=Paper(
        citation="Wang, Liu et al., CoPES, arXiv:2608.02391",
        measured="Qwen3.5-4B on MATH-500, percent, one run each",
        figures={"es": "78.88", "copes": "88.29", "copes_per_part": "87.68"},
        fidelity="follows the paper, with a cheaper way to deal the parts",
        claims=(Claim(COPES, ES), Claim(COPES, MATCHED), Claim(COPES, PER_PART)),
    ),
    notes=(
        "Nothing is tuned, since the claims are about equal steps. The noise is about "
        "a twentieth of a weight's size, and the learning rate half of it, as in the "
        "paper.",
        "CoPES has 4 parts, so to first order it moves as ES does with twice the step. "
        "The paper lacks that control.",
        "Members and evaluation decode greedily. The oracle alone samples, and takes "
        "gradients with Adam.",
    ),
)
