"""Environments, data readers, retrieval and answer scoring."""

from credax.tasks._hops._task import Hops
from credax.tasks._qa._answers import exact_match, f1_score
from credax.tasks._qa._questions import Fact, Passage, Question, read_questions
from credax.tasks._qa._synthesis import synthesise_questions
from credax.tasks._qa._task import QA
from credax.tasks._task import Gold, Spec, Step, Task
from credax.tasks._text import TextTask
from credax.tasks._tools._task import Tools

__all__ = [
    "QA",
    "Fact",
    "Gold",
    "Hops",
    "Passage",
    "Question",
    "Spec",
    "Step",
    "Task",
    "TextTask",
    "Tools",
    "exact_match",
    "f1_score",
    "read_questions",
    "synthesise_questions",
]
