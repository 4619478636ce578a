"""What a sampled audit has measured so far, kept so that it can carry on."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from credax._core.environment import read_json, write_whole
from credax.audit._bank import Sums
from credax.training import Checkpoints, shapes_of


@dataclasses.dataclass
class Notes:
    """`costs` has each method's seconds and tokens, and `stopped` why one gave up."""

    batches: list[Any] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    tokens: int = 0
    costs: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    stopped: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(
        self,
        sums: Sums,
        seconds: float,
        tokens: int,
        costs: dict[str, tuple[float, int]],
    ) -> None:
        self.batches.append({k: np.asarray(x, float).tolist() for k, x in sums.items()})
        self.seconds, self.tokens = self.seconds + seconds, self.tokens + tokens
        for name, cost in costs.items():
            self.costs[name] = np.add(self.costs.get(name, 0), cost).tolist()

    def write(self, folder: Path, states: dict[str, Any]) -> None:
        """The methods' states go first, and their earlier ones stay until the next."""
        if (count := len(self.batches)) and jax.tree.leaves(states):
            with Checkpoints(folder / "states") as checkpoints:
                if count not in (earlier := checkpoints.steps):
                    checkpoints.save(count, [*states.values()], keeping=earlier[-1:])
        if count:
            write_whole(folder / "notes.json", json.dumps(dataclasses.asdict(self)))

    @classmethod
    def read(cls, folder: Path, like: dict[str, Any]) -> tuple[Self, Any] | None:
        if not (folder / "notes.json").exists():
            return None
        notes = cls(**read_json(folder / "notes.json"))
        if not jax.tree.leaves(like):
            return notes, like
        with Checkpoints(folder / "states") as checkpoints:
            states = checkpoints.restore(
                len(notes.batches), shapes_of([*like.values()])
            )
        return notes, dict(zip(like, states, strict=True))
