"""A credax method by its name, for the batches of any other trainer."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax import credit
from credax._core.checks import InputError, check_choice
from credax._core.hashing import content_digest
from credax.bridge._answer_game import AnswerGame, ScoreFn
from credax.bridge._layout import Layout, as_numpy
from credax.bridge._rollouts import Rollouts, Steps, padded, plain
from credax.bridge._verl import check_rule

Encode = Callable[[str], list[int]]
# By name: the rule, what it needs besides rewards, and its further options.
METHODS: dict[str, tuple[Callable[..., jax.Array], str, dict[str, str]]] = {
    "grpo": (credit.grpo_advantages, "", {}),
    "dr_grpo": (credit.dr_grpo_advantages, "", {}),
    "rloo": (credit.rloo_advantages, "", {}),
    "turn_rloo": (credit.turn_rloo_advantages, "", {}),
    "mt_grpo": (credit.mt_grpo_advantages, "", {}),
    "gigpo": (credit.gigpo_advantages, "states", {}),
    "graph": (credit.graph_advantages, "states", {}),
    "lapo": (credit.lapo_advantages, "model", {"lead_in": "", "blank": "[DELETE]"}),
    "igpo": (credit.igpo_advantages, "model", {"lead_in": "", "kind": "prob"}),
}


class Estimator:
    """Gives each token of a batch its advantage, by one of credax's methods.

    Args:
        method: `grpo`, `dr_grpo`, `rloo`, `turn_rloo`, `mt_grpo`, `gigpo`, `graph`,
            `lapo` or `igpo`. Or a rule of the turn rewards and the turn mask.
        max_turns: As for `Layout`; by default the next power of 2.
        **options: The keyword options of its rule. LAPO also takes `lead_in` and
            `blank` (by default `[DELETE]`), as `AnswerGame` does, but as ids or texts.
            IGPO takes `lead_in`, and the `kind` of `credax.igpo_gains`.

    Attributes:
        needs: Besides rewards: nothing, `states`, or a `model` and the gold answers.

    Examples:
        >>> rollouts = Rollouts(
        ...     response_mask=[[1, 0, 1], [1, 0, 1]],
        ...     group_ids=2,
        ...     rewards=[1, 0],
        ...     states=[["hall", "cellar"], ["hall", "attic"]],
        ... )
        >>> Estimator("gigpo", gamma=1.0)(rollouts).tolist()
        [[1.0, 0.0, 0.5], [-1.0, 0.0, -0.5]]
    """

    def __init__(
        self, method: str | Callable, *, max_turns: int | None = None, **options: Any
    ):
        self.method, self._max_turns = method, max_turns
        if callable(method):
            check_rule(method)
            rule, self.needs = method, ""
            self._wanted = ["turn_rewards", "turn_mask"]
        else:
            check_choice("method", method, METHODS)
            rule, self.needs, further = METHODS[method]
            all_ = inspect.signature(rule).parameters.values()
            self._wanted = [x.name for x in all_ if x.kind is not x.KEYWORD_ONLY]
            # Penalties belong to one batch.
            own = [x.name for x in all_ if x.name not in (*self._wanted, "penalties")]
            for name in options:
                check_choice(f"option of {method}", name, [*own, *further])
            self._further = {k: options.pop(k, x) for k, x in further.items()}
        self._rule = functools.partial(rule, **options)

    def __call__(
        self,
        rollouts: Rollouts,
        score: ScoreFn | None = None,
        encode: Encode | None = None,
    ) -> Any:
        """Returns advantages `[rows, L]`, in the array type of `response_mask`.

        Args:
            rollouts: The batch.
            score: For LAPO and IGPO, the trainer's model, as for `AnswerGame.worth`.
            encode: For their texts: a text's ids, without special tokens.
        """
        needed = self._needed(rollouts)
        if lacking := [x for x in needed if getattr(rollouts, x) is None]:
            wanted = " and ".join(lacking).replace("prompts", "prompts without images")
            if self.needs == "states" and "prompts" in lacking:
                wanted = f"states, or its {wanted}"
            raise InputError(f"{self.method} needs the batch's {wanted}")
        if "prompts" not in needed:  # Joining them is most of the work.
            rollouts = dataclasses.replace(rollouts, prompts=None)
        steps = None if rollouts.episode_ids is None else Steps(rollouts)
        if steps and self.needs == "model" and not steps.is_one_context:
            raise InputError(
                f"{self.method} scores an episode as one text, so each step's prompt "
                "must extend the last step's prompt and response"
            )
        batch = steps.joined if steps else rollouts
        # Rounded up, so that a rule is compiled for few lengths.
        most = self._max_turns or 1 << int(batch._turns.max() - 1).bit_length()
        layout = Layout(
            batch.response_mask, batch.group_ids, batch.token_mask, max_turns=most
        )
        evidence = self._rewards(layout, batch)
        if self.needs == "states":
            evidence |= _states(layout, batch)
        if self.needs == "model":
            evidence |= self._gains(layout, batch, score, encode)
        found = self._rule(*(evidence[x] for x in self._wanted))
        advantages = layout.to_tokens(found)
        return steps.to_rows(advantages) if steps else advantages

    def _needed(self, rollouts: Rollouts) -> tuple[str, ...]:
        if self.needs == "model":
            return "prompts", "responses", "answers"
        if self.needs == "states" and rollouts.states is None:
            return "prompts", "responses"
        return ("responses",) if self.method == "graph" else ()

    def _rewards(self, layout: Layout, batch: Rollouts) -> dict[str, Any]:
        """Returns the rewards, under the names of the rules' arguments."""
        earned, mask = layout.turn_rewards(batch.rewards), layout.turn_mask
        if batch.turn_rewards is not None:
            besides = _by_turn(layout, batch, batch.turn_rewards, 0.0)[..., :-1]
            if not jnp.isfinite(besides).all():
                raise InputError("turn_rewards must be finite")
            earned += besides
        found = {"turn_mask": mask, "episode_mask": layout.episode_mask}
        found |= {"turn_rewards": earned, "rewards": earned.sum(-1)}
        if self.method == "mt_grpo":  # The last turn's reward is the outcome.
            found["rewards"] = earned.sum(-1, where=credit.last(mask))
            found["turn_rewards"] = jnp.where(credit.last(mask), 0.0, earned)
        return found

    def _gains(
        self,
        layout: Layout,
        batch: Rollouts,
        score: ScoreFn | None,
        encode: Encode | None,
    ) -> dict[str, Any]:
        if score is None:
            raise InputError(f"{self.method} needs a model to score with")

        def finite(contexts: Any, targets: Any) -> np.ndarray:
            scores = as_numpy("scores", score(contexts, targets))
            if not np.isfinite(scores).all():
                raise InputError("the model's score of a gold answer is not finite")
            return scores

        cut = _truncated(layout, batch)[..., None]
        answers = zip(plain(batch.answers), batch._turns, strict=True)
        game = AnswerGame(
            layout,
            [plain(x) for x in plain(batch.prompts)],
            batch.responses,
            [_ids("a gold answer", x, encode) if n else [] for x, n in answers],
            lead_in=_ids("lead_in", self._further["lead_in"], encode),
            blank=_ids("blank", self._further.get("blank", ""), encode),
            # IGPO's prefixes lack every later turn, even one that found nothing.
            eligible=layout.turn_mask if self.method == "igpo" else None,
            answered=credit.last(layout.turn_mask) & ~cut,
        )
        if self.method == "lapo":
            gains = game.attribute(finite).values
        else:
            turns = layout.turn_mask.shape[-1]
            worth = game.worth(finite, np.tri(turns + 1, turns, k=-1))
            gains = credit.igpo_gains(worth, kind=self._further["kind"])
        return {"gains": gains, "eligible": game.eligible}


def padded_score(
    log_probs: Callable[..., Any], pad_id: int, rows: int, columns: int = 1
) -> ScoreFn:
    """A `score` from a trainer's function of padded arrays.

    Args:
        log_probs: Takes contexts padded on the left, their mask, targets padded on the
            right, and their mask. Returns each target token's log-probability.
        pad_id: The padding.
        rows: Their number is filled up with copies to a multiple of this.
        columns: Their widths are multiples of this.
    """

    def score(contexts: list[list[int]], targets: list[list[int]]) -> np.ndarray:
        count, spare = len(targets), -len(targets) % rows
        before = padded(
            contexts + contexts[:1] * spare, pad_id, multiple=columns, left=True
        )
        ids, mask = padded(targets + targets[:1] * spare, pad_id, multiple=columns)
        found = as_numpy("log-probabilities", log_probs(*before, ids, mask))
        return found.astype(np.float32).sum(-1, where=mask)[:count]

    return score


def _states(layout: Layout, batch: Rollouts) -> dict[str, Any]:
    def numbered(rows: Any) -> jax.Array:
        return _by_turn(layout, batch, rows, -1, content_digest)

    found, states = {"truncated": _truncated(layout, batch)}, batch.states
    if batch.responses is not None:
        actions, told = layout._turn_tokens(batch.responses)
        found["action_ids"] = numbered(actions)[..., :-1]
        if states is None:
            rows = zip(plain(batch.prompts), told, strict=True)
            states = [own and [plain(x) + own[0], *own[1:]] for x, own in rows]
    ids = numbered(states)
    return found | {"state_ids": ids[..., :-1], "next_state_ids": ids[..., 1:]}


def _by_turn(
    layout: Layout, batch: Rollouts, rows: Any, fill: float, read: Callable = float
) -> jax.Array:
    """Turns a list for each row into an array `[B, G, T + 1]`."""
    each = zip(rows, batch._turns, strict=True)
    values = [[read(x) for x in own] if turns else [] for own, turns in each]
    width = layout.turn_mask.shape[-1] + 1
    return layout.group(padded(values, fill, multiple=width)[0])


def _truncated(layout: Layout, batch: Rollouts) -> jax.Array:
    cut = plain(batch.truncated) or [False] * len(batch.response_mask)
    return layout.group([bool(x) for x in cut])


def _ids(name: str, given: Any, encode: Encode | None) -> Sequence[int]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, list | tuple) and given and isinstance(given[0], str):
        given = given[0]
    if isinstance(given, str | numbers.Real):
        if given == "":
            return []
        if encode is None:
            raise InputError(f"{name} is the text {given!r}; give ids, or `encode`")
        return encode(str(given))
    if not isinstance(given, Sequence):
        raise InputError(f"{name} must be a text or a list of ids, got {given!r:.60}")
    return given
