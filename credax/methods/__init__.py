"""Methods: the evidence that each gathers, and the rule it feeds."""

from credax.methods._group import GRPO, RLOO
from credax.methods._lapo import LAPO, ShapleyTurns
from credax.methods._method import Credit, Method

__all__ = ["GRPO", "LAPO", "RLOO", "Credit", "Method", "ShapleyTurns"]
