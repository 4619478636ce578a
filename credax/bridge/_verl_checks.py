"""Refuses the batches of verl whose rows are not whole rollouts with true turns."""

import inspect
from typing import Any

from credax._core.checks import InputError

_DISPATCHER = "compute_advantage_for_multi_trajectories"


def check_batch(config: Any) -> None:
    """`config` is verl's `algorithm`."""
    correction = (config and config.get("rollout_correction")) or {}
    modes = str(correction.get("rollout_rs"))
    if "token" in modes and not correction.get("bypass_mode"):
        raise InputError(
            f"rollout_rs={modes} takes tokens out of response_mask, and each hole "
            "would start a turn; reject by sequence (seq_*), or set bypass_mode"
        )
    sessions = [key.rpartition("_")[0] for key in _row_keys()]
    if len(set(sessions)) < len(sessions):
        raise InputError(
            "the agent loop gave a rollout several rows, which would count as "
            "siblings; have it return one output for each rollout"
        )


def _row_keys() -> list[str]:
    """Each is `uid_session_output`. verl tells an estimator only the first part."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != _DISPATCHER:
        frame = frame.f_back
    return list(frame.f_locals["batch_keys"]) if frame else []
