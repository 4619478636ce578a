"""What a benchmark's harness adds to an agent's log."""

from typing import Any

from credax.traces._readers._fields import USUAL

ADDED = {
    "gold": USUAL["gold"],
    "reward": f"resolved info.resolved {USUAL['reward']}",
    "task": f"instance_id {USUAL['task']}",
}


def problem_of(instance_id: Any) -> str:
    """An id such as `owner__repo-12` names one task, however its prompt is worded."""
    return instance_id if isinstance(instance_id, str) and "__" in instance_id else ""
