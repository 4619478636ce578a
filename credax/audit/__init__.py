"""Measures credit methods against the truth: by forks, or exactly on a small task."""

from credax.audit._agreement import Agreement
from credax.audit._exact import DEFAULT_CONFIG, SECTIONS, Report, Scores, audit
from credax.audit._findings import Findings, TaskFacts
from credax.audit._methods import with_controls
from credax.audit._sampled import sampled_audit
from credax.audit._statistics import COLUMNS, Figures, cells

__all__ = [
    "DEFAULT_CONFIG",
    "Agreement",
    "Figures",
    "Findings",
    "Report",
    "Scores",
    "TaskFacts",
    "audit",
    "sampled_audit",
]
