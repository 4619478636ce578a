"""Methods: the evidence that each gathers, and the rule it feeds."""

from credax.methods._judged._abseeker import ABSeeker
from credax.methods._judged._iapo import IAPO
from credax.methods._judged._scribe import SCRIBE
from credax.methods._labels import action_ids, state_ids
from credax.methods._method import Credit, Extra, Method, has_critic_rate
from credax.methods._outcome._copes import CoPES
from credax.methods._outcome._group import GRPO, RLOO, DrGRPO
from credax.methods._outcome._lca import LCA
from credax.methods._outcome._pool_filters import S3R1, SearchArt
from credax.methods._protocols import (
    Evaluation,
    GradientEstimate,
    ImitationWeights,
    Objective,
    PoolFilter,
    Population,
    filters_pool,
    uses_advantages,
)
from credax.methods._registry import (
    METHODS,
    check_fit,
    check_group_size,
    make_method,
    methods_that_fit,
)
from credax.methods._replay._counterfactual_shapley import CounterfactualShapley
from credax.methods._replay._difference import DifferenceRewards
from credax.methods._replay._monte_carlo import MonteCarlo
from credax.methods._replay._prover import ProVer
from credax.methods._rescore._answer_gain import IGPO, LAPO, ShapleyTurns
from credax.methods._rescore._attrimem import AttriMem
from credax.methods._rescore._taspo import TASPO
from credax.methods._shuffled import Shuffled
from credax.methods._teams._blame import OFF_TRACK, RewardAndBlame
from credax.methods._teams._c3 import C3
from credax.methods._teams._ccpo import CCPO, SEPO, CCPOVoting
from credax.methods._teams._dac import DAC
from credax.methods._teams._ilr import ILR
from credax.methods._teams._marginal import MarginalPG, MaskedCritic
from credax.methods._teams._shapley import AgentShapley
from credax.methods._teams._sharp import SHARP
from credax.methods._turns._baselines import MTGRPO, GiGPO, TurnRLOO
from credax.methods._turns._capf import CAPF
from credax.methods._turns._graph import Graph
from credax.methods._turns._lookahead import Lookahead
from credax.methods._turns._oracle import Oracle
from credax.methods._turns._ppo import PPO
from credax.methods._turns._skillrise import SkillRise
from credax.methods._turns._spader import SPADER
from credax.methods._turns._tally import Tally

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
    "Evaluation",
    "Extra",
    "GiGPO",
    "GradientEstimate",
    "Graph",
    "ImitationWeights",
    "Lookahead",
    "MarginalPG",
    "MaskedCritic",
    "Method",
    "MonteCarlo",
    "Objective",
    "Oracle",
    "PoolFilter",
    "Population",
    "ProVer",
    "RewardAndBlame",
    "SearchArt",
    "ShapleyTurns",
    "Shuffled",
    "SkillRise",
    "Tally",
    "TurnRLOO",
]
