"""Turn advantages, from the rewards and the credit of each task's trials."""

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_choice
from credax.credit import (
    dr_grpo_advantages,
    grpo_advantages,
    igpo_advantages,
    lapo_advantages,
    rloo_advantages,
)
from credax.traces._options import Options
from credax.traces._scorer import Row
from credax.traces._targets import GOLD_TARGETS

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
# The methods whose credit is the gain that a rule is defined for.
_GAINS = {"lapo": ("loo", "shapley"), "igpo": ("forward",)}
_BY_OUTCOME = "grpo"


def choose_rule(rule: str, options: Options) -> str:
    check_choice("rule", rule, ["auto", *RULES])
    is_gain = options.by == "turn" and options.target in ("auto", *GOLD_TARGETS)
    fitting = [
        x for x, methods in _GAINS.items() if is_gain and options.method in methods
    ]
    if rule == "auto":
        return next(iter(fitting), _BY_OUTCOME)
    if rule in _GAINS and rule not in fitting:
        raise InputError(
            f"the rule {rule} takes each turn's gain toward the gold answer, by the "
            f"method {' or '.join(_GAINS[rule])}; choose those, or leave the rule out"
        )
    return rule


class _Trial(NamedTuple):
    number: int
    reward: float
    turns: np.ndarray  # Credit, and whether it was scored: `[2, T]`.
    has_gains: bool


def advantages(rows: Iterable[Row], rule: str) -> dict[int, Row]:
    """Returns advantages by row number, where a task has several rewarded trials.

    Credit toward an agent's own answer is no gain, since that answer may be wrong. A
    group that holds any has advantages by its outcomes alone.
    """
    groups = collections.defaultdict(list)
    for number, row in enumerate(rows):
        if row["task"] and row["reward"] is not None and row["num_turns"]:
            turns = np.zeros((2, row["num_turns"]), np.float32)
            for turn in row["turns"]:
                turns[:, turn["index"]] = turn["credit"], turn["scored"]
            has_gains = not row["target"] or row["target"]["kind"] in GOLD_TARGETS
            trial = _Trial(number, row["reward"], turns, has_gains)
            groups[hash(row["task"])].append(trial)
    results: dict[int, Row] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        has_gains = all(x.has_gains for x in group) and any(
            x.turns.any() for x in group
        )
        used = rule if has_gains or rule not in _GAINS else _BY_OUTCOME
        for trial, values in zip(group, _apply(used, group), strict=False):
            listed = values[: trial.turns.shape[1]].round(6).tolist()
            results[trial.number] = {"rule": used, "advantages": listed}
    return results


def _apply(rule: str, group: list[_Trial]) -> np.ndarray:
    # Padded to powers of two, so that few shapes compile.
    size = _padded(len(group)), _padded(max(x.turns.shape[1] for x in group))
    rewards, given = np.zeros(size[0]), np.zeros((3, *size))
    for i, trial in enumerate(group):
        rewards[i], count = trial.reward, trial.turns.shape[1]
        given[:2, i, :count], given[2, i, :count] = trial.turns, 1
    values = jax.jit(RULES[rule])(rewards, given[0], given[1] > 0, given[2] > 0)
    return np.asarray(values, float)


def _padded(size: int) -> int:
    return max(8, 1 << (size - 1).bit_length())
