"""Methods: the evidence that each gathers, and the rule it feeds."""

from credax.methods._answer_gain import IGPO, LAPO, ShapleyTurns
from credax.methods._difference import DifferenceRewards
from credax.methods._group import GRPO, RLOO, DrGRPO
from credax.methods._method import Credit, Method
from credax.methods._monte_carlo import MonteCarlo
from credax.methods._oracle import Oracle
from credax.methods._ppo import PPO
from credax.methods._registry import Shuffled
from credax.methods._turns import MTGRPO, GiGPO, TurnRLOO

__all__ = [
    "GRPO",
    "IGPO",
    "LAPO",
    "MTGRPO",
    "PPO",
    "RLOO",
    "Credit",
    "DifferenceRewards",
    "DrGRPO",
    "GiGPO",
    "Method",
    "MonteCarlo",
    "Oracle",
    "ShapleyTurns",
    "Shuffled",
    "TurnRLOO",
]
