"""`metrics.jsonl` and TensorBoard."""

import json
import math
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from credax._core.checks import InputError


def read_metrics(path: Path, last_step: int | None = None) -> list[dict[str, Any]]:
    """The rows of steps 0 to `last_step`, or else those that are written whole."""
    text, rows = path.read_bytes() if path.exists() else b"", []
    count = text.count(b"\n") if last_step is None else last_step + 1
    for number, line in enumerate(text.splitlines()[:count], 1):
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: not valid JSON") from error
    return rows


def best_step(
    rows: Iterable[Mapping[str, Any]], steps: Collection[int], latest: bool = True
) -> int | None:
    """Returns the step with the highest held-out success; ties go by `latest`."""
    scored = [
        (row["eval/success"], row["step"])
        for row in rows
        if row["step"] in steps and row.get("eval/success") is not None
    ]
    highest = max((success for success, _ in scored), default=None)
    best = [step for success, step in scored if success == highest]
    return (max if latest else min)(best, default=None)


def as_logged(value: Any) -> float | None:
    return float(f"{float(value):.7g}") if math.isfinite(value) else None


class MetricsLog:
    """Writes a row per step from `next_step` on, dropping a killed run's later rows."""

    def __init__(self, path: Path, tensorboard: Path, next_step: int):
        import tensorboardX  # It takes seconds where it finds PyTorch to import.

        self._file = path.open("r+b" if path.exists() else "w+b")
        kept = self._file.readlines()[:next_step]
        self._file.truncate(self._file.seek(sum(map(len, kept))))
        self._newest = kept[-1] if kept else b""
        self._board = tensorboardX.SummaryWriter(str(tensorboard), purge_step=next_step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._board.close()
        self._file.close()

    def write(
        self, step: int, metrics: Mapping[str, Any], seconds: Mapping[str, float]
    ) -> None:
        """Timings go to TensorBoard alone, so that the file is reproducible."""
        self._write({"step": step}, metrics, seconds)

    def amend(self, metrics: Mapping[str, Any], seconds: Mapping[str, float]) -> None:
        """Adds to the newest row. That only grows, so one write replaces it."""
        self._file.seek(-len(self._newest), os.SEEK_END)
        self._write(self.newest, metrics, seconds)

    def _write(
        self,
        row: dict[str, Any],
        metrics: Mapping[str, Any],
        seconds: Mapping[str, float],
    ) -> None:
        step = row.pop("step")
        row |= (values := {name: as_logged(x) for name, x in metrics.items()})
        line = json.dumps({"step": step} | dict(sorted(row.items())))
        self._newest = line.encode() + b"\n"
        self._file.write(self._newest)
        self._file.flush()
        for name, value in (
            values | {f"seconds/{k}": x for k, x in seconds.items()}
        ).items():
            if value is not None:
                self._board.add_scalar(name, value, step)

    @property
    def newest(self) -> dict[str, Any]:
        return json.loads(self._newest)

    def sync(self) -> None:
        """Call before a checkpoint, so that no checkpoint is ahead of the log."""
        os.fsync(self._file.fileno())
        self._board.flush()
