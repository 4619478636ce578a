"""Credit for each turn and agent in logs that you already have."""

from credax.traces._attribute import attribute, estimate
from credax.traces._credits import Credits
from credax.traces._episode import Episode, Turn
from credax.traces._estimate import Estimate
from credax.traces._options import TARGETS, Options
from credax.traces._output import fingerprint
from credax.traces._readers import read_episodes
from credax.traces._report import check_replaceable
from credax.traces._scorer import Row

__all__ = [
    "Credits",
    "Episode",
    "Estimate",
    "Turn",
    "attribute",
    "estimate",
    "read_episodes",
]
