"""Counterfactual token sequences for a flat batch, scored by any model."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.arrays import as_mask, as_values, from_torch
from credax._core.checks import InputError
from credax.bridge._layout import Layout, as_flat_mask, as_numpy
from credax.credit import last
from credax.games import Attribution, Plan, Turns, before_answer, leave_one_out_plan
from credax.trajectory import Tokens

Ids = tuple[int, ...]
ScoreFn = Callable[[list[list[int]], list[list[int]]], Any]


class AnswerGame:
    """The game of LAPO and IGPO: how likely is the gold answer, given some turns?

    A coalition's context is the prompt, every turn before the answer turn, and then
    `lead_in`. An eligible turn that it leaves out is replaced by `blank`, action and
    observation both. Its value is the answer's mean log-probability per token.

    Args:
        layout: The batch's layout.
        prompts: For each row, a list of ids; or a padded array, with `prompt_mask`.
        responses: The ids that `response_mask` describes, shape `[rows, L]`.
        answers: For each row, a list of the gold answer's ids, without special tokens;
            or a padded array, with `answer_mask`.
        prompt_mask: 1 on the prompts' real tokens. They may be padded on either side.
        answer_mask: 1 on the answers' real tokens.
        lead_in: Ids that prompt the answer, such as those of `<answer>`; not scored.
        blank: Ids that stand where a turn was taken out; LAPO's are `[DELETE]`.
        eligible: The players, shape `[B, G, T]`; by default `layout.observed`. Other
            turns stay in every context.
        answered: The turn at which the context stops, shape `[B, G, T]`; by default the
            last, unless an observation follows it and it does not hold the answer.
            What is shorter than every other observation is taken for a template's end.

    Attributes:
        eligible: The players, shape `[B, G, T]`.

    Examples:
        >>> layout = Layout([[1, 0, 1, 0, 1]], 1)
        >>> game = AnswerGame(layout, [[1]], [[2, 3, 4, 5, 6]], [[9]], blank=[0])
        >>> def score(contexts, targets):
        ...     print(contexts)
        ...     return [-1.0 if 5 in context else -4.0 for context in contexts]
        >>> game.attribute(score).values.tolist()
        [[1, 2, 3, 4, 5], [1, 0, 4, 5], [1, 2, 3, 0]]
        [[[0.0, 3.0, 0.0]]]
    """

    def __init__(
        self,
        layout: Layout,
        prompts: Any,
        responses: Any,
        answers: Any,
        *,
        prompt_mask: Any = None,
        answer_mask: Any = None,
        lead_in: Sequence[int] = (),
        blank: Sequence[int] = (),
        eligible: Any = None,
        answered: Any = None,
    ):
        self._pieces = layout.split(responses)
        rows, shape = len(self._pieces), layout.turn_mask.shape
        self._prompts = _sequences("prompt", prompts, prompt_mask, rows)
        self._answers = _sequences("answer", answers, answer_mask, rows)
        self._lead_in = Tokens.of(_ids("lead_in", lead_in))
        self._blank = Tokens.of(_ids("blank", blank))
        self._real = np.asarray(layout.episode_mask)
        self._row = np.asarray(layout.group(np.arange(rows)))
        for row in self._row[self._real]:
            if not (
                self._answers[row] and (self._prompts[row] or self._pieces[row][0])
            ):
                raise InputError(f"row {row} has an empty prompt or an empty answer")

        if answered is None:
            answered = last(layout.turn_mask) & ~layout.observed
            if layout.turn_mask.any() and not answered.any():
                raise InputError(
                    "no episode seems to answer, since tokens follow every last "
                    "action; pass answered=, so that no context holds an answer"
                )
            holds_it = self._ends_in_answer(layout, responses)
            states_it = layout.group(holds_it | layout._ends_in_template)
            answered |= last(layout.turn_mask) & states_it[..., None]
        shown = before_answer(layout.turn_mask, as_mask("answered", answered, shape))
        eligible = layout.observed if eligible is None else eligible
        self.eligible = as_mask("eligible", eligible, shape) & shown
        self._shown = np.asarray(shown)

    def attribute(self, score: ScoreFn, plan: Plan | None = None) -> Attribution:
        """Returns each turn's share of the game's value, `[B, G, T]`.

        Args:
            score: As for `worth`.
            plan: Any plan for `T` players, made with `player_mask=game.eligible`;
                leave-one-out by default.
        """
        if plan is None:
            turns = self.eligible.shape[-1]
            plan = leave_one_out_plan(turns, player_mask=self.eligible)
        return plan.attribute(self.worth(score, plan.masks, plan.needed))

    def worth(self, score: ScoreFn, masks: Any, needed: Any = True) -> jax.Array:
        """The answer's mean log-probability per token for each coalition, `[B, G, M]`.

        Args:
            score: Takes a list of contexts and a list of targets, each a list of ids,
                and returns every target's summed log-probability after its context. It
                is called once, with no pair twice.
            masks: The turns to keep, shape `[M, T]` or `[B, G, M, T]`.
            needed: Coalitions that are False, shape `[M]` or `[B, G, M]`, are worth 0.
        """
        masks = as_numpy("masks", masks).astype(bool)
        b, g, t = self._shown.shape
        if masks.shape[:-2] not in ((), (b, g)) or masks.shape[1:][-1:] != (t,):
            raise InputError(
                f"masks must have shape [M, {t}] or [{b}, {g}, M, {t}], got "
                f"{masks.shape}"
            )
        keep = masks | ~np.asarray(self.eligible)[:, :, None]
        wanted = as_numpy("needed", needed).astype(bool) & self._real[..., None]
        wanted = np.broadcast_to(wanted, keep.shape[:-1])

        distinct: dict[tuple[Ids, Ids], int] = {}
        indices = [
            distinct.setdefault(self._pair((b, g), keep[b, g, m]), len(distinct))
            for b, g, m in np.argwhere(wanted)
        ]
        worth = np.zeros(wanted.shape, np.float32)
        if distinct:
            contexts, targets = ([list(pair[i]) for pair in distinct] for i in (0, 1))
            sums = as_values(
                "score's result", score(contexts, targets), (len(targets),)
            )
            worth[wanted] = (np.asarray(sums) / list(map(len, targets)))[indices]
        return jnp.asarray(worth)

    def _ends_in_answer(self, layout: Layout, responses: Any) -> np.ndarray:
        """Whether each row's last action holds the answer's ids."""
        return np.array(
            [
                any(tuple(ids[i : i + len(answer)]) == answer for i in range(len(ids)))
                for ids, answer in zip(
                    layout._last_actions(responses), self._answers, strict=True
                )
            ]
        )

    def _pair(self, episode: tuple[int, int], keep: np.ndarray) -> tuple[Ids, Ids]:
        """The context and the target of one coalition."""
        row, count = self._row[episode], self._shown[episode].sum()
        opening, *pieces = self._pieces[row]
        turns = Turns.of([*self._prompts[row], *opening], *pieces[:count])
        context = turns.context(keep[:count], self._lead_in, self._blank)
        return tuple(context.ids.tolist()), self._answers[row]


def _sequences(name: str, ids: Any, mask: Any, rows: int) -> list[Ids]:
    if mask is not None:
        ids = as_numpy(f"{name}s", ids)
        real = as_flat_mask(f"{name}_mask", mask, ids.shape)
        ids = [row[kept] for row, kept in zip(ids, real, strict=True)]
    elif getattr(ids, "ndim", 1) > 1:
        raise InputError(f"{name}s may be padded: pass {name}_mask, or lists of ids")
    if len(ids) != rows:
        raise InputError(
            f"{name}s must have one entry for each of {rows} rows, got {len(ids)}"
        )
    return [_ids(f"each of the {name}s", row) for row in ids]


def _ids(name: str, ids: Any) -> Ids:
    ids = np.asarray(from_torch(ids))
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a list of token ids, as a tokenizer encodes")
    return tuple(ids.tolist())
