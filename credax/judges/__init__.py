"""Judges label turns: from the task's own facts, or by asking a language model."""

from credax.judges._endpoint import OpenAIJudge
from credax.judges._judge import Criterion, ExactJudge, Judge, Verdicts
from credax.judges._local import LocalJudge

__all__ = ["Criterion", "ExactJudge", "Judge", "LocalJudge", "OpenAIJudge", "Verdicts"]
