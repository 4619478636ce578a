"""Methods: the evidence that each gathers, and the rule it feeds."""

from credax.methods._answer_gain import IGPO, LAPO, ShapleyTurns
from credax.methods._difference import DifferenceRewards
from credax.methods._group import GRPO, RLOO, DrGRPO
from credax.methods._method import Credit, Method
from credax.methods._monte_carlo import MonteCarlo
from credax.methods._oracle import Oracle
from credax.methods._papers._abseeker import ABSeeker
from credax.methods._papers._capf import CAPF
from credax.methods._papers._counterfactual_shapley import CounterfactualShapley
from credax.methods._papers._iapo import IAPO
from credax.methods._papers._pool_filters import S3R1, SearchArt
from credax.methods._papers._prover import ProVer
from credax.methods._papers._scribe import SCRIBE
from credax.methods._papers._spader import SPADER
from credax.methods._papers._taspo import TASPO
from credax.methods._ppo import PPO
from credax.methods._registry import Shuffled
from credax.methods._turns import MTGRPO, GiGPO, TurnRLOO

__all__ = [
    "CAPF",
    "GRPO",
    "IAPO",
    "IGPO",
    "LAPO",
    "MTGRPO",
    "PPO",
    "RLOO",
    "S3R1",
    "SCRIBE",
    "SPADER",
    "TASPO",
    "ABSeeker",
    "CounterfactualShapley",
    "Credit",
    "DifferenceRewards",
    "DrGRPO",
    "GiGPO",
    "Method",
    "MonteCarlo",
    "Oracle",
    "ProVer",
    "SearchArt",
    "ShapleyTurns",
    "Shuffled",
    "TurnRLOO",
]
