"""Keeps a sample of the training episodes, as chat logs that `attribute` can read."""

import functools
import json
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from credax._core.environment import write_whole
from credax._core.processes import from_first
from credax.methods import Credit, Extra
from credax.tasks import Converses, Task, turn_text
from credax.trajectory import Trajectory

Record = dict[str, Any]


def save_group(
    folder: Path, step: int, task: Task, trajectory: Trajectory, credit: Credit
) -> None:
    """The first group that has any credit, or else the first."""
    from_first(functools.partial(_save_group, folder, step, task), trajectory, credit)


def _save_group(
    folder: Path, step: int, task: Task, trajectory: Trajectory, credit: Credit
) -> None:
    has_credit = np.asarray(credit.turn_credit).any((1, 2))
    if credit.extra is not None:
        has_credit |= np.asarray(credit.extra.advantages).any((1, 2, 3))
    group = int(has_credit.argmax())
    records = [
        {"id": f"step{step}-{n}", "task_id": f"step{step}", "step": step} | record
        for n, record in enumerate(as_records(task, trajectory, credit, group))
    ]
    if credit.extra is not None:
        # Within a record, so that readers of logs do not take them for trials.
        found = _extra_records(task, trajectory, credit.extra, group)
        records[0]["extra_episodes"] = found
    lines = "".join(json.dumps(record) + "\n" for record in records)
    write_whole(folder / f"{step:06d}.jsonl", lines)


def as_records(
    task: Task, trajectory: Trajectory, credit: Credit, group: int
) -> list[Record]:
    """One group's episodes as text, with each turn's evidence and credit."""
    trajectory, columns = jax.device_get(
        (trajectory, credit.evidence | {"": credit.turn_credit})
    )
    shape = trajectory.turn_mask.shape
    by_turn = (x for x in credit.evidence if np.shape(columns[x]) == shape)
    columns = {x: np.broadcast_to(columns[x], shape) for x in (*by_turn, "")}
    return [
        _record(
            task, trajectory[group, n], {k: x[group, n] for k, x in columns.items()}
        )
        for n in range(shape[1])
    ]


def drop_after(folder: Path, step: int) -> None:
    """What a killed run left of the updates that its checkpoint lacks."""
    for path in group_files(folder):
        if int(path.stem) > step:
            path.unlink()


def read_group(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def group_files(folder: Path) -> list[Path]:
    paths = folder.iterdir() if folder.exists() else ()
    found = (x for x in paths if x.suffix == ".jsonl" and x.stem.isdecimal())
    return sorted(found, key=lambda path: int(path.stem))


def _extra_records(
    task: Task, played: Trajectory, extra: Extra, group: int
) -> list[Record]:
    """Describes the trained turns of each extra episode that has credit."""
    episodes = extra.trajectory[group]
    credit = np.asarray(episodes._turn_means(extra.advantages[group]))
    trained = np.asarray(episodes.to_turns(episodes.action_mask)) > 0
    # A rollout with other actions put in it has its key, and nothing answered them.
    own, theirs = (jax.random.key_data(x.rollout_key) for x in (episodes, played))
    heard = episodes.token_mask & ~episodes.action_mask & (episodes.turn >= 0)
    same_key = (own[:, None] == theirs[group]).all(-1)
    is_copy = np.asarray(same_key & ~heard.any((1, 2))[:, None])
    episodes, records = jax.device_get(episodes), []
    for n in np.flatnonzero(credit.any(-1)).tolist():
        turns = np.flatnonzero(trained[n]).tolist()
        record = _record(task, episodes[n], {"": credit[n]}, turns)
        source = int(is_copy[n].argmax()) if is_copy[n].any() else None
        records.append(record | {"extra": True, "indices": turns, "copy_of": source})
    return records


def _record(
    task: Task,
    episode: Trajectory,
    columns: dict[str, np.ndarray],
    shown: list[int] | None = None,
) -> Record:
    def said(turn: int, role: str) -> Record:
        text = turn_text(task, episode, turn, action=role == "assistant")
        return {"role": role, "content": text}

    messages, turns, names = [said(-1, "user")], [], task.role_names
    for turn in shown or np.flatnonzero(episode.turn_mask).tolist():
        agent = {"name": names[int(episode.speakers[turn])]} if len(names) > 1 else {}
        heard = said(turn, "user")
        figures = {name: _number(values[turn]) for name, values in columns.items()}
        turns.append(
            {"message": len(messages), "reward": _number(episode.reward[turn])}
            | {"credit": figures.pop(""), "evidence": figures}
        )
        messages += [said(turn, "assistant") | agent, *[heard] * bool(heard["content"])]
    origin = task.origin(episode) if isinstance(task, Converses) else {}
    return origin | {
        "reward": _number(episode.returns),
        "truncated": bool(episode.truncated),
        "messages": messages,
        "turn_credit": turns,
    }


def _number(value: Any) -> float | None:
    return float(f"{float(value):.5g}") if math.isfinite(value) else None
