"""Turn advantages, from the rewards and the credit of each task's trials."""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax.credit import (
    dr_grpo_advantages,
    grpo_advantages,
    igpo_advantages,
    lapo_advantages,
    rloo_advantages,
)

Rule = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], jax.Array]


def _by_outcome(rule: Callable[..., jax.Array]) -> Rule:
    return lambda rewards, credit, scored, mask: jnp.where(
        mask, rule(rewards, mask.any(-1))[:, None], 0
    )


RULES: dict[str, Rule] = {
    "lapo": lapo_advantages,
    "igpo": lambda rewards, credit, _, mask: igpo_advantages(rewards, credit, mask),
    "grpo": _by_outcome(grpo_advantages),
    "dr_grpo": _by_outcome(dr_grpo_advantages),
    "rloo": _by_outcome(rloo_advantages),
}


def advantages(rows: Iterable[dict[str, Any]], rule: str) -> dict[int, np.ndarray]:
    """By the row's number, for the rows whose task has several rewarded trials."""
    groups = collections.defaultdict(list)
    for number, row in enumerate(rows):
        if row["task"] and row["reward"] is not None and row["num_turns"]:
            turns = np.zeros((2, row["num_turns"]), np.float32)
            for turn in row["turns"]:
                turns[:, turn["index"]] = turn["credit"], turn["scored"]
            groups[hash(row["task"])].append((number, row["reward"], turns))
    apply = jax.jit(RULES[rule])
    results: dict[int, np.ndarray] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        # Padded to powers of two, so that few shapes compile.
        size = _padded(len(group)), _padded(max(x.shape[1] for *_, x in group))
        rewards, given = np.zeros(size[0]), np.zeros((3, *size))
        for i, (_, reward, turns) in enumerate(group):
            rewards[i], count = reward, turns.shape[1]
            given[:2, i, :count], given[2, i, :count] = turns, 1
        values = np.asarray(apply(rewards, given[0], given[1] > 0, given[2] > 0), float)
        results |= {n: values[i, : x.shape[1]] for i, (n, _, x) in enumerate(group)}
    return results


def _padded(size: int) -> int:
    return max(8, 1 << (size - 1).bit_length())
