"""Where each row and token of a flat batch lies among groups and turns."""

from collections.abc import Hashable, Iterable, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.arrays import as_size, from_torch, is_torch
from credax._core.checks import InputError
from credax.credit import spread, turn_index


class Layout:
    """Maps a `[rows, L]` batch to `[B, G, T]` tensors, and results back.

    A turn starts at each run of ones in `response_mask`. Groups are numbered in order
    of appearance, and the smaller ones are padded. A row without any ones is padding
    too. Arrays may be NumPy, JAX or PyTorch; results go back in the kind, and to the
    device, of `response_mask`.

    Args:
        response_mask: 1 on the tokens that the policy wrote, shape `[rows, L]`.
        group_ids: Any label for each row's prompt, in any order, as verl's `uid`. Or an
            int, for consecutive groups of that size, as TRL's and tunix's
            `num_generations`.
        token_mask: 1 on all real tokens, tool output included, shape `[rows, L]`.
            Without it, whatever follows an episode's last action is taken for padding.
        max_turns: Fixes `T`, so that JAX need not compile for each batch's longest
            episode.

    Attributes:
        episode_mask: True for real rollouts, `[B, G]`.
        turn_mask: True for real turns, `[B, G, T]`.
        action_mask: `response_mask` by group, `[B, G, L]`.
        observed: True for the turns that an observation follows, `[B, G, T]`.

    Examples:
        >>> layout = Layout([[1, 0, 1], [1, 1, 0], [1, 0, 0]], ["b", "a", "b"])
        >>> layout.turn_mask.sum(-1).tolist()
        [[2, 1], [1, 0]]
        >>> layout.to_tokens([[[5, 6], [7, 0]], [[8, 0], [0, 0]]]).tolist()
        [[5.0, 0.0, 6.0], [8.0, 8.0, 0.0], [7.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        response_mask: Any,
        group_ids: Iterable[Hashable] | int,
        token_mask: Any = None,
        *,
        max_turns: int | None = None,
    ):
        self._like = response_mask
        acted = self._acted = as_flat_mask("response_mask", response_mask)
        real = acted[:, ::-1].cumsum(-1)[:, ::-1] > 0
        if token_mask is not None:
            real = as_flat_mask("token_mask", token_mask, acted.shape)
            if (stray := (acted & ~real).any(-1)).any():
                raise InputError(
                    f"row {stray.argmax()} has response_mask 1 where token_mask is 0"
                )
        self._real, self._turn = real, np.where(real, turn_index(acted), -1)
        self._paid = acted if token_mask is None else self._turn >= 0
        self._slots = _slots(group_ids, len(acted))

        turns = self._turn.max(-1) + 1
        if max_turns is not None and turns.max() > as_size("max_turns", max_turns):
            raise InputError(
                f"row {turns.argmax()} has {turns.max()} turns, but max_turns is "
                f"{max_turns}"
            )
        self._played = np.arange(max_turns or max(turns.max(), 1)) < turns[:, None]
        self.turn_mask = self.group(self._played)
        self.episode_mask = self.turn_mask.any(-1)
        self.action_mask = self.group(acted)
        self.observed = self.group(self._sum_turns(~acted) > 0)

    def group(self, values: Any) -> jax.Array:
        """Rearranges `[rows, ...]` values to `[B, G, ...]`, with 0 for padding."""
        values = as_numpy("values", values)
        if values.shape[:1] != self._acted.shape[:1]:
            raise InputError(
                f"values must have shape [{len(self._acted)}, ...], got {values.shape}"
            )
        shape = tuple(index.max() + 1 for index in self._slots)
        grouped = np.zeros(shape + values.shape[1:], values.dtype)
        grouped[self._slots] = values
        result = jnp.asarray(grouped)
        if grouped.dtype.kind in "iu" and not np.array_equal(result, grouped):
            raise InputError("values do not fit 32 bits; renumber them with np.unique")
        return result

    def ungroup(self, values: Any) -> Any:
        """Rearranges `[B, G, ...]` values to `[rows, ...]`, in the batch's order."""
        values = as_numpy("values", values)
        if values.shape[:2] != self.episode_mask.shape:
            raise InputError(
                f"values must start with the axes {self.episode_mask.shape}, got "
                f"{values.shape}"
            )
        return self._export(values[self._slots])

    def turn_rewards(self, rewards: Any) -> jax.Array:
        """What each turn earned, `[B, G, T]`; sum over `T` for the episodes' returns.

        Args:
            rewards: Shape `[rows]`, paid to each row's last turn; or `[rows, L]`, where
                a turn gets those of its action tokens. If `token_mask` was given, it
                also gets those of its observation: verl puts the outcome on the last
                real token, whoever wrote it.
        """
        rewards = as_numpy("rewards", rewards).astype(np.float32)
        if rewards.shape == self._acted.shape:
            earned = self._sum_turns(self._counted(rewards))
        elif rewards.shape == self._acted.shape[:1]:
            final = self._played & ~np.pad(self._played, [(0, 0), (0, 1)])[:, 1:]
            earned = np.where(final, rewards[:, None], 0)
        else:
            raise InputError(
                f"rewards must have shape {self._acted.shape[:1]} or "
                f"{self._acted.shape}, got {rewards.shape}"
            )
        if (broken := ~np.isfinite(earned).all(-1)).any():
            raise InputError(
                f"row {broken.argmax()} has a reward that is not finite; to leave the "
                "row out, set its response_mask to 0"
            )
        return self.group(earned)

    def to_tokens(self, advantages: Any) -> Any:
        """Spreads `[B, G, T]` or `[B, G]` advantages to `[rows, L]`; 0 off the mask."""
        values = as_numpy("advantages", advantages).astype(np.float32)
        if values.shape == self.episode_mask.shape:
            values = np.broadcast_to(values[..., None], self.turn_mask.shape)
        if values.shape != self.turn_mask.shape:
            raise InputError(
                f"advantages must have shape {self.turn_mask.shape} or "
                f"{self.episode_mask.shape}, got {values.shape}; for one per token, "
                "use ungroup"
            )
        return self._export(spread(values[self._slots], self._turn, self._acted))

    def split(self, responses: Any) -> list[list[list[int]]]:
        """Cuts `[rows, L]` ids into what precedes the first action, then `T` turns."""
        responses = as_numpy("responses", responses)
        if responses.shape != self._acted.shape or responses.dtype.kind not in "iu":
            raise InputError(
                f"responses must be token ids of shape {self._acted.shape}, got "
                f"{responses.dtype} of shape {responses.shape}"
            )
        turns = range(-1, self.turn_mask.shape[-1])
        rows = zip(responses, self._real, self._turn, strict=True)
        return [
            [ids[real & (turn == t)].tolist() for t in turns]
            for ids, real, turn in rows
        ]

    @property
    def _ends_in_template(self) -> np.ndarray:
        """Whether less follows a row's last action than parts any two actions."""
        sizes = self._sum_turns(~self._acted)
        between = np.pad(self._played, [(0, 0), (0, 1)])[:, 1:]
        shortest = sizes[between].min() if between.any() else 0
        return sizes.sum(-1, where=~between) < shortest

    def _last_actions(self, responses: Any) -> list[list[int]]:
        final = self._acted & (self._turn == self._turn.max(-1, keepdims=True))
        rows = zip(as_numpy("responses", responses), final, strict=True)
        return [ids[chosen].tolist() for ids, chosen in rows]

    def _turn_tokens(self, responses: Any) -> tuple[list[list[Any]], list[list[Any]]]:
        """Returns the ids of each turn's action, and of the text that preceded it."""
        actions, observations = [], []
        rows = as_numpy("responses", responses), self._acted, self._real, self._turn
        for ids, acted, real, turn in zip(*rows, strict=True):
            turns = range(turn.max() + 1)
            actions.append([ids[acted & (turn == t)].tolist() for t in turns])
            told = (ids[real & ~acted & (turn == t - 1)] for t in turns)
            observations.append([x.tolist() for x in told])
        return actions, observations

    def _counted(self, rewards: np.ndarray) -> np.ndarray:
        present = self._acted | np.isfinite(rewards)
        lost = ~self._paid & present & (rewards != 0)
        if (rows := lost.any(-1) & self._played[:, 0]).any():
            raise InputError(
                f"row {rows.argmax()} has a reward where response_mask is 0, which no "
                "turn would get; one counts only after an action, in a token_mask"
            )
        return np.where(self._paid & present, rewards, 0)

    def _sum_turns(self, values: np.ndarray) -> np.ndarray:
        rows, places = np.nonzero(self._turn >= 0)
        sums = np.zeros(self._played.shape, np.float32)
        np.add.at(sums, (rows, self._turn[rows, places]), values[rows, places])
        return sums

    def _export(self, values: np.ndarray) -> Any:
        return in_kind_of(self._like, values)


def in_kind_of(like: Any, values: np.ndarray) -> Any:
    if is_torch(like):
        return _to_torch(values, like)
    return jnp.asarray(values) if isinstance(like, jax.Array) else values


def _to_torch(values: np.ndarray, like: Any) -> Any:
    """Goes through the tensor's own methods, so that credax never imports PyTorch."""
    if values.dtype == bool:
        return like.bool().new_tensor(values)
    if values.dtype.kind in "iu":
        return like.long().new_tensor(values)
    return like.float().new_tensor(values.astype(np.float32))


def as_numpy(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(from_torch(values))
    except ValueError as error:
        raise InputError(f"{name} must be padded to a rectangle: {error}") from error
    if array.dtype.kind in "OSU":
        raise InputError(f"{name} must be an array of numbers, got {array.dtype}")
    return array


def as_flat_mask(
    name: str, mask: Any, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    mask = as_numpy(name, mask)
    if mask.ndim != 2 or not mask.size or mask.shape != (shape or mask.shape):
        raise InputError(
            f"{name} must have shape {shape or '[rows, L]'}, got {mask.shape}"
        )
    if not ((mask == 0) | (mask == 1)).all():
        raise InputError(f"{name} must hold only 0 and 1")
    return mask != 0


def _slots(group_ids: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's group, and its place in that group."""
    if isinstance(group_ids, int | np.integer):
        if group_ids < 1 or rows % group_ids:
            raise InputError(f"{rows} rows do not make groups of {group_ids}")
        return np.divmod(np.arange(rows), group_ids)
    flat = isinstance(group_ids, Sized) and getattr(group_ids, "ndim", 1) == 1
    if not flat or len(group_ids) != rows:
        raise InputError(
            f"group_ids must have shape ({rows},), or be the size of a group; got "
            f"{tuple(np.shape(group_ids))}"
        )
    # A tensor's elements hash by identity, so they must become plain values.
    labels = group_ids.tolist() if hasattr(group_ids, "tolist") else group_ids
    members: dict[Hashable, list[int]] = {}
    for row, label in enumerate(labels):
        label = label.item() if hasattr(label, "item") else label
        if label is None or label != label or not isinstance(label, Hashable):
            raise InputError(f"group_ids has no usable id for row {row}")
        members.setdefault(label, []).append(row)
    group, place = np.zeros((2, rows), int)
    for index, its_rows in enumerate(members.values()):
        group[its_rows], place[its_rows] = index, np.arange(len(its_rows))
    return group, place
