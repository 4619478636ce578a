"""Measures credit methods against the exact gradient of a task that is enumerated."""

from credax.audit._audit import DEFAULT_CONFIG, SECTIONS, Report, Scores, audit
from credax.audit._format import COLUMNS, cells
from credax.audit._statistics import Figures

__all__ = ["DEFAULT_CONFIG", "Figures", "Report", "Scores", "audit"]
