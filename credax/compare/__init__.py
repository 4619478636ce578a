"""Compares methods over seeds, at equal updates and at equal tokens."""

from credax.compare._compare import compare
from credax.compare._comparison import Comparison, Result
from credax.compare._design import MEASURES, Arm
from credax.compare._figure import new_figure
from credax.compare._grid import Grid
from credax.compare._statistics import Estimate, estimate, paired, reaching

__all__ = ["Arm", "Comparison", "Estimate", "Grid", "Result", "compare"]
