"""Environments, data readers, retrieval and answer scoring."""

from credax.tasks._chains import Chains
from credax.tasks._hops._task import Hops
from credax.tasks._memory import Memory
from credax.tasks._qa._answers import exact_match, f1_score
from credax.tasks._qa._questions import Fact, Passage, Question, read_questions
from credax.tasks._qa._synthesis import synthesise_questions
from credax.tasks._qa._task import QA
from credax.tasks._skills import Skills
from credax.tasks._solutions import Solutions
from credax.tasks._task import Gold, Spec, Step, Task
from credax.tasks._teams._crew import Crew
from credax.tasks._teams._math import MathTeam
from credax.tasks._teams._qa import QATeam
from credax.tasks._teams._shapes import (
    Peers,
    Planner,
    Router,
    Searcher,
    ThinkerSolver,
    Voters,
)
from credax.tasks._teams._team import Answers, Team, Turn
from credax.tasks._text import TextTask
from credax.tasks._tools._task import Tools

__all__ = [
    "QA",
    "Answers",
    "Chains",
    "Crew",
    "Fact",
    "Gold",
    "Hops",
    "MathTeam",
    "Memory",
    "Passage",
    "Peers",
    "Planner",
    "QATeam",
    "Question",
    "Router",
    "Searcher",
    "Skills",
    "Solutions",
    "Spec",
    "Step",
    "Task",
    "Team",
    "TextTask",
    "ThinkerSolver",
    "Tools",
    "Turn",
    "Voters",
    "exact_match",
    "f1_score",
    "read_questions",
    "synthesise_questions",
]
