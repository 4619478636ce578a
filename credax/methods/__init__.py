"""Methods: the evidence that each gathers, and the rule it feeds."""

from credax.methods._answer_gain import IGPO, LAPO, ShapleyTurns
from credax.methods._beyond_turns._attrimem import AttriMem
from credax.methods._beyond_turns._copes import CoPES
from credax.methods._beyond_turns._lca import LCA
from credax.methods._beyond_turns._skillrise import SkillRise
from credax.methods._difference import DifferenceRewards
from credax.methods._group import GRPO, RLOO, DrGRPO
from credax.methods._method import Credit, Extra, Method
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
from credax.methods._teams._blame import RewardAndBlame
from credax.methods._teams._c3 import C3
from credax.methods._teams._ccpo import CCPO, SEPO, CCPOVoting
from credax.methods._teams._dac import DAC
from credax.methods._teams._ilr import ILR
from credax.methods._teams._marginal import MarginalPG, MaskedCritic
from credax.methods._teams._shapley import AgentShapley
from credax.methods._teams._sharp import SHARP
from credax.methods._turns import MTGRPO, GiGPO, TurnRLOO

__all__ = [
    "C3",
    "CAPF",
    "CCPO",
    "DAC",
    "GRPO",
    "IAPO",
    "IGPO",
    "ILR",
    "LAPO",
    "LCA",
    "MTGRPO",
    "PPO",
    "RLOO",
    "S3R1",
    "SCRIBE",
    "SEPO",
    "SHARP",
    "SPADER",
    "TASPO",
    "ABSeeker",
    "AgentShapley",
    "AttriMem",
    "CCPOVoting",
    "CoPES",
    "CounterfactualShapley",
    "Credit",
    "DifferenceRewards",
    "DrGRPO",
    "Extra",
    "GiGPO",
    "MarginalPG",
    "MaskedCritic",
    "Method",
    "MonteCarlo",
    "Oracle",
    "ProVer",
    "RewardAndBlame",
    "SearchArt",
    "ShapleyTurns",
    "Shuffled",
    "SkillRise",
    "TurnRLOO",
]
