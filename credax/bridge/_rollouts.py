"""Another trainer's batch, with a row for each episode or for each step."""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax.bridge._layout import as_flat_mask, as_numpy, in_kind_of
from credax.credit import turn_index

_UNKNOWN = -1  # Stands for an observation whose tokens were not given.
_BY_ROW = ("prompts", "states", "turn_rewards", "truncated", "answers")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts:
    """All rows of some groups. Arrays may be NumPy, JAX or PyTorch.

    Attributes:
        response_mask: 1 on the tokens that the policy wrote, `[rows, L]`. Each run of
            ones is a turn. An episode without any is left out.
        group_ids: As for `Layout`.
        rewards: The episode's, `[rows]` or `[rows, L]`, as for `Layout.turn_rewards`.
            If it has several rows, each repeats it, and the last turn gets it.
        turn_rewards: For each row, a list of what each of its turns earned besides.
        token_mask: 1 on all real tokens, tool output included, `[rows, L]`.
        responses: The ids that `response_mask` describes, `[rows, L]`.
        prompts: For each row, a list of ids without padding.
        states: For each row, a list with a label of the state before each turn, and
            perhaps one after the last. By default a state is the tokens that the policy
            was told since its last action.
        truncated: True for an episode that was cut off, `[rows]`; its last row counts.
        answers: For each row, the gold answer: a list of ids, or a text. Of a list of
            texts, the first counts.
        episode_ids: A label of each row's episode, if an episode has several rows.
        step_ids: A number that orders an episode's rows. Rows with the same number are
            copies, and count once. Without it, they must follow each other in order.
    """

    response_mask: Any
    group_ids: Any
    rewards: Any
    turn_rewards: Sequence[Sequence[float]] | None = None
    token_mask: Any = None
    responses: Any = None
    prompts: Sequence[Sequence[int]] | None = None
    states: Sequence[Sequence[Any]] | None = None
    truncated: Any = None
    answers: Sequence[Any] | None = None
    episode_ids: Sequence[Hashable] | None = None
    step_ids: Sequence[int] | None = None

    def __post_init__(self) -> None:
        turns = self._turns
        for name in (*_BY_ROW, "episode_ids", "step_ids"):
            if (given := getattr(self, name)) is not None and len(given) != len(turns):
                raise InputError(
                    f"{name} has {len(given)} entries for {len(turns)} rows"
                )
        for name, spare in (("turn_rewards", 0), ("states", 1)):
            rows = plain(getattr(self, name))
            for row, (own, count) in enumerate(zip(rows, turns, strict=False)):
                # Not a tuple, which could be one label.
                listed = isinstance(own, list) or getattr(own, "ndim", 0) > 0
                fits = listed and count <= len(own) <= count + spare
                if count and (not fits or any(x is None for x in own)):
                    raise InputError(
                        f"row {row} has {count} turns, so its {name} must be a list "
                        f"of {count}{' or one more' * spare}; got {own!r:.60}"
                    )

    @property
    def _turns(self) -> np.ndarray:
        return turn_index(as_flat_mask("response_mask", self.response_mask)).max(-1) + 1


class Steps:
    """Joins each episode's rows into one, and deals its advantages out again.

    Attributes:
        joined: The episodes. An observation is what a prompt adds to the step before,
            or else all of it.
        is_one_context: Whether each prompt extends the step before.
    """

    def __init__(self, rows: Rollouts):
        self._rows = rows
        self._acted = acted = as_flat_mask("response_mask", rows.response_mask)
        self._real = acted[:, ::-1].cumsum(-1)[:, ::-1] > 0
        if rows.token_mask is not None:
            self._real = as_flat_mask("token_mask", rows.token_mask, acted.shape)
        ids = acted if rows.responses is None else rows.responses
        self._ids = as_numpy("responses", ids).astype(int)
        self._rewards = as_numpy("rewards", rows.rewards).astype(np.float32)
        if self._rewards.shape == acted.shape:
            self._rewards = self._rewards.sum(-1)
        if self._ids.shape != acted.shape or self._rewards.shape != acted.shape[:1]:
            raise InputError(f"responses and rewards must fit the mask's {acted.shape}")
        if isinstance(rows.group_ids, int) or len(rows.group_ids) != len(acted):
            raise InputError("with episode_ids, group_ids needs a label for each row")
        self.is_one_context = rows.prompts is not None and rows.responses is not None
        self._starts: dict[int, tuple[int, int]] = {}  # A row's episode, and place.
        self.joined = self._join(self._episodes())

    def to_rows(self, advantages: np.ndarray) -> Any:
        """Maps the joined episodes' values to `[rows, L]`, in the batch's type."""
        dealt = np.zeros(self._acted.shape, np.float32)
        for row, (episode, start) in self._starts.items():
            real = self._real[row]
            dealt[row, real] = advantages[episode, start : start + real.sum()]
        return in_kind_of(self._rows.response_mask, dealt * self._acted)

    def _episodes(self) -> list[list[list[int]]]:
        """Lists, for each step of each episode, the rows that are copies of it."""
        labels, order = plain(self._rows.episode_ids), plain(self._rows.step_ids)
        if not order and len(list(itertools.groupby(labels))) > len(set(labels)):
            raise InputError("the rows are shuffled, and no step_ids order them")
        found: dict[Hashable, dict[int, list[int]]] = {}
        for row, label in enumerate(labels):
            step = order[row] if order else row
            copies = found.setdefault(label, {}).setdefault(step, [])
            if self._acted[row].any():
                copies.append(row)
        episodes, groups = [], plain(self._rows.group_ids)
        for label, steps in found.items():
            if not (own := [row for copies in steps.values() for row in copies]):
                continue
            faults = {
                "has a step without an action": not all(steps.values()),
                "has unlike rows with one step id": any(
                    (self._ids[x[1:]] != self._ids[x[:1]]).any() for x in steps.values()
                ),
                "is in several groups": len({groups[row] for row in own}) > 1,
                "has rows with unlike rewards; each must repeat the episode's, with "
                "no KL or penalty of its own": len(np.unique(self._rewards[own])) > 1,
            }
            for fault in filter(faults.get, faults):
                raise InputError(f"episode {label!r} {fault}")
            episodes.append([steps[x] for x in sorted(steps)])
        if not episodes:
            raise InputError("response_mask is 0 everywhere")
        return episodes

    def _join(self, episodes: list[list[list[int]]]) -> Rollouts:
        rows, turns = self._rows, self._rows._turns
        given = {x: plain(getattr(rows, x)) for x in (*_BY_ROW, "group_ids")}
        prompts = [plain(x) for x in given["prompts"]] or [[_UNKNOWN]] * len(turns)
        tokens, masks = [], []
        for episode, steps in enumerate(episodes):
            ids: list[int] = []
            acted: list[bool] = []
            before: list[int] = []
            for copies in steps:
                prompt, real = prompts[row := copies[0]], self._real[row]
                if ids:
                    told = prompt[len(before) :]
                    if prompt[: len(before)] != before or (acted[-1] and not told):
                        told, self.is_one_context = prompt or [_UNKNOWN], False
                    ids, acted = ids + told, acted + [False] * len(told)
                self._starts |= dict.fromkeys(copies, (episode, len(ids)))
                written = self._ids[row, real].tolist()
                ids, before = ids + written, prompt + written
                acted += self._acted[row, real].tolist()
            tokens.append(ids)
            masks.append(acted)
        own = [[copies[0] for copies in steps] for steps in episodes]

        def of_row(name: str, index: int) -> Any:
            return [given[name][x[index]] for x in own] if given[name] else None

        def chained(name: str) -> Any:
            if not (each := given[name]):
                return None
            return [
                [x for row in rest for x in each[row][: turns[row]]] + list(each[final])
                for *rest, final in own
            ]

        responses, token_mask = padded(tokens)
        return Rollouts(
            response_mask=padded(masks)[0],
            group_ids=of_row("group_ids", 0),
            rewards=self._rewards[[x[0] for x in own]],
            turn_rewards=chained("turn_rewards"),
            token_mask=token_mask,
            responses=None if rows.responses is None else responses,
            prompts=of_row("prompts", 0),
            states=chained("states"),
            truncated=of_row("truncated", -1),
            answers=of_row("answers", -1),
        )


def plain(values: Any) -> list[Any]:
    """A tensor's elements hash by identity, so they must become plain values."""
    return values.tolist() if hasattr(values, "tolist") else list(values or ())


def padded(
    rows: Sequence[Any], fill: Any = 0, *, multiple: int = 1, left: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in an array of `fill`'s type, and the mask of their own entries."""
    lengths = np.array([len(x) for x in rows])
    width = -(-max(lengths.max(), 1) // multiple) * multiple
    mask = np.arange(width) < lengths[:, None]
    mask = mask[:, ::-1].copy() if left else mask
    array = np.full(mask.shape, fill)
    array[mask] = np.concatenate([plain(x) for x in rows])
    return array, mask


def unpadded(ids: Any, mask: Any) -> list[list[int]]:
    rows = zip(as_numpy("ids", ids), as_numpy("mask", mask) != 0, strict=True)
    return [own[kept].tolist() for own, kept in rows]


def reported(rows: Sequence[Any]) -> dict[str, Any]:
    """What a user's rollout code may report, under the same names in any trainer."""
    names = ("states", "turn_rewards", "truncated")
    found = {name: [row.get(name) for row in rows] for name in names}
    return {k: v for k, v in found.items() if any(x is not None for x in v)}
