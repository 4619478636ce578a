"""`metrics.jsonl` and TensorBoard."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from credax._options import InputError


def read_metrics(path: Path, last_step: int) -> list[dict[str, Any]]:
    """The rows of steps 0 to `last_step`. Later ones may be torn, and are not read."""
    lines = path.read_bytes().splitlines()[: last_step + 1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: not valid JSON") from error
    return rows


class MetricsLog:
    """Writes a row per step from `next_step` on, dropping a killed run's later rows."""

    def __init__(self, path: Path, tensorboard: Path, next_step: int):
        import tensorboardX  # It takes seconds where it finds PyTorch to import.

        self._file = path.open("a+b")
        self._file.seek(0)
        self._file.truncate(sum(map(len, self._file.readlines()[:next_step])))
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
        values = {
            name: float(f"{float(metrics[name]):.7g}") for name in sorted(metrics)
        }
        row = {name: x if math.isfinite(x) else None for name, x in values.items()}
        self._file.write(json.dumps({"step": step} | row).encode() + b"\n")
        self._file.flush()
        for name, value in (
            values | {f"seconds/{k}": x for k, x in seconds.items()}
        ).items():
            if math.isfinite(value):
                self._board.add_scalar(name, value, step)

    def sync(self) -> None:
        """Call before a checkpoint, so that no checkpoint is ahead of the log."""
        os.fsync(self._file.fileno())
        self._board.flush()
