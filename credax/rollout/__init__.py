"""Playing episodes, and the probes that gather evidence about them."""

from credax.rollout._alternatives import with_actions
from credax.rollout._branches import coalition_returns, first_edits
from credax.rollout._continued import Served, continued
from credax.rollout._enumerated import Enumerated, TooLarge
from credax.rollout._exact import Tree
from credax.rollout._generators import Generator, Padded, Pooled
from credax.rollout._groups import demonstrate, episode_metrics, play
from credax.rollout._hooks import call_hook
from credax.rollout._policy import Actions, ActionScores, Policy, policy_of
from credax.rollout._probes import Probes
from credax.rollout._recorded import Recorded, play_or_repeat

__all__ = [
    "Enumerated",
    "Policy",
    "Probes",
    "Tree",
    "coalition_returns",
    "demonstrate",
    "play",
]
