"""Reads the batches of verl and of the trainers built on it, without importing any."""

import inspect
import re
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax.bridge._layout import as_numpy
from credax.bridge._rollouts import Rollouts, plain, reported, unpadded


def verl_rollouts(data: Any) -> Rollouts:
    """The `Rollouts` in a `DataProto` of verl, verl-agent or rLLM.

    verl-agent numbers no steps, so read its batch before `adjust_batch`.
    """
    tensors, labels = data.batch, data.non_tensor_batch
    rows = [{k: x[row] for k, x in labels.items()} for row in range(len(data))]
    responses, real = tensors["responses"], tensors["attention_mask"]
    width = real.shape[1] - responses.shape[1]
    fields = told_by(rows, unpadded(tensors["prompts"], real[:, :width]))
    if "traj_uid" in labels:
        fields = _verl_agent(labels) | fields
    elif "trajectory_ids" in labels:
        fields = _rllm(labels, tensors) | fields
    else:
        fields |= {"group_ids": labels["uid"]}
        fields |= {"rewards": tensors["token_level_rewards"]}
    return Rollouts(
        response_mask=tensors.get("response_mask", real[:, width:]),
        token_mask=real[:, width:],
        responses=responses,
        **fields,
    )


def told_by(rows: list[dict[str, Any]], prompts: list[list[int]]) -> dict[str, Any]:
    """The fields of `Rollouts` that come from each row's plain values."""
    golds = [(row.get("reward_model") or {}).get("ground_truth") for row in rows]
    golds = [x.get("target", x) if isinstance(x, dict) else x for x in golds]
    has_images = any(row.get("multi_modal_inputs") for row in rows)
    return reported(rows) | {
        "prompts": None if has_images else prompts,
        "answers": golds if any(x is not None for x in golds) else None,
    }


def _verl_agent(labels: Any) -> dict[str, Any]:
    """Reads verl-agent's batch, whose `step_rewards` are discounted returns."""
    episodes, anchors = plain(labels["traj_uid"]), labels.get("anchor_obs", [None])
    steps = list(range(len(episodes)))
    paid = labels["rewards"], labels["episode_rewards"], labels["episode_lengths"]
    return _paid(episodes, steps, *paid) | {
        "group_ids": labels["uid"],
        "states": None if anchors[0] is None else [[x] for x in anchors],
    }


def _rllm(labels: Any, tensors: Any) -> dict[str, Any]:
    """Reads rLLM's batch, whose `trajectory_ids` are the groups."""
    groups, names = plain(labels["trajectory_ids"]), plain(labels["step_ids"])
    steps = [re.search(r"_step(\d+)$", name) for name in names]
    whole = as_numpy("traj_rewards", tensors["traj_rewards"]).sum(-1)
    reasons = labels.get("termination_reasons", [""] * len(groups))
    fields = {
        "group_ids": groups,
        "truncated": [x.endswith(("_exceeded", "timeout")) for x in reasons],
    }
    if not all(steps):  # A row is a whole trajectory, or a copy of one.
        episodes = list(zip(plain(labels["episode_ids"]), names, strict=True))
        step_ids = [0] * len(names)
        return fields | {
            "episode_ids": episodes,
            "step_ids": step_ids,
            "rewards": whole,
        }
    episodes = list(zip(plain(labels["episode_ids"]), groups, strict=True))
    step_ids = [int(x[1]) for x in steps if x]
    earned = as_numpy("step_rewards", tensors["step_rewards"]).sum(-1)
    paid = _paid(episodes, step_ids, earned, whole, labels["step_nums"])
    return fields | paid | {"step_ids": step_ids}


def _paid(
    episodes: list[Any], steps: list[int], earned: Any, whole: Any, lengths: Any
) -> dict[str, Any]:
    """An episode's reward is either the sum of its steps', or all that there is."""
    by_episode: dict[Any, dict[int, float]] = {}
    for episode, step, reward in zip(episodes, steps, earned, strict=True):
        by_episode.setdefault(episode, {})[step] = float(reward)
    outcomes = []
    for episode, total, length in zip(episodes, whole, lengths, strict=True):
        own = list(by_episode[episode].values())
        if len(own) != length:
            raise InputError(
                f"episode {episode!r} took {length} steps, but the batch has "
                f"{len(own)}; read it before rows are copied or dropped"
            )
        if any(own) and not np.isclose(sum(own), float(total), atol=1e-4):
            raise InputError(
                f"the steps of episode {episode!r} earned {sum(own):g}, but its reward "
                f"is {total:g}; make them add up to it, or pay them nothing"
            )
        outcomes.append(0.0 if any(own) else float(total))
    turn_rewards = [[float(x)] for x in earned]
    return {"episode_ids": episodes, "rewards": outcomes, "turn_rewards": turn_rewards}


def check_mask(config: Any) -> None:
    """`config` is verl's `algorithm`."""
    correction = (config and config.get("rollout_correction")) or {}
    modes = str(correction.get("rollout_rs"))
    if "token" in modes and not correction.get("bypass_mode"):
        raise InputError(
            f"rollout_rs={modes} takes tokens out of response_mask, and each hole "
            "would start a turn; reject by sequence (seq_*), or set bypass_mode"
        )


def caller(*names: str) -> dict[str, Any]:
    """The variables of the nearest call of such a name; empty if there is none.

    verl's hook passes neither its batch nor its trainer, so they are read from there.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in names:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
