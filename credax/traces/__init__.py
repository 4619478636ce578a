"""Credit for each turn and agent in logs that you already have."""

from credax.traces._attribute import attribute, estimate
from credax.traces._credits import Credits
from credax.traces._episode import Episode, Turn
from credax.traces._estimate import Estimate
from credax.traces._readers import read_episodes

__all__ = [
    "Credits",
    "Episode",
    "Estimate",
    "Turn",
    "attribute",
    "estimate",
    "read_episodes",
]
