"""Keeps a sample of the training episodes, as chat logs that `attribute` can read."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from credax._core.files import write_whole
from credax._core.processes import is_first, local_copy
from credax.methods import Credit
from credax.tasks import Converses, Task, turn_text
from credax.trajectory import Trajectory

Record = dict[str, Any]


def save_group(
    folder: Path, step: int, task: Task, trajectory: Trajectory, credit: Credit
) -> None:
    """The first group that has any credit, or else the first."""
    trajectory, credit = local_copy(
        (trajectory, dataclasses.replace(credit, extra=None))
    )
    if not is_first():
        return
    group = int(np.asarray(credit.turn_credit).any((1, 2)).argmax())
    records = (
        {"id": f"step{step}-{n}", "task_id": f"step{step}", "step": step} | record
        for n, record in enumerate(as_records(task, trajectory, credit, group))
    )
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


def _record(task: Task, episode: Trajectory, columns: dict[str, np.ndarray]) -> Record:
    def said(turn: int, role: str) -> Record:
        text = turn_text(task, episode, turn, action=role == "assistant")
        return {"role": role, "content": text}

    messages, turns, names = [said(-1, "user")], [], task.role_names
    for turn in np.flatnonzero(episode.turn_mask).tolist():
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
