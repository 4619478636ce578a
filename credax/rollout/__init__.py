"""Playing episodes, and the probes that gather evidence about them."""

from credax.rollout._play import demonstrate, play
from credax.rollout._policy import Policy
from credax.rollout._probes import Probes

__all__ = ["Policy", "Probes", "demonstrate", "play"]
