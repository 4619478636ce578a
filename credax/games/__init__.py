"""Cooperative games: coalition masks in, attributions out."""

from credax.games._exact import leave_one_out, shapley
from credax.games._game import Attribution

__all__ = ["Attribution", "leave_one_out", "shapley"]
