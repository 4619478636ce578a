"""IAPO: a judge says which turns relied on which."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields
from credax.credit import iapo_advantages
from credax.judges import Criterion
from credax.methods._labels import Judged
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


def _yes_or_no(fact: str, question: str, entry: int | None = None) -> Criterion:
    return Criterion(fact=fact, question=question, fallback="no", entry=entry)


_ERROR = _yes_or_no("malformed", "Was its action malformed, rejected or a failed call?")
_PROMPT = _yes_or_no(
    "uses_prompt", "Did its action need a specific item that the task itself gave?"
)


def _support(source: int) -> Criterion:
    question = (
        f"Did its action need a specific, valid item that turn {source + 1} was the "
        "first to give or find?"
    )
    return _yes_or_no("uses", question, source)


def _harm(source: int) -> Criterion:
    question = (
        f"Did it repeat an error of turn {source + 1}, use an invalid result of that "
        "turn, or have to fall back because of it?"
    )
    return _yes_or_no("misled_by", question, source)


@built_in("iapo")
class IAPO(Judged):
    """Weights turns by a judge's graph of influence; see `credax.iapo_advantages`.

    The judge is asked about each pair of turns, where the paper has one annotation of
    each episode. If any of its calls fails, that episode gets plain GRPO. The exact
    judge reads `uses`, `misled_by`, `uses_prompt` and `malformed`.

    Use when: early look-ups are used much later.
    Cost: `n * (n + 1)` verdicts.
    Fidelity: follows the paper (Ren et al., arXiv:2608.24588).

    Attributes:
        clip: The bound on a turn's standardised influence or blame.
        beta: How much an error lowers a turn's share of a success.
        noise: The chance that a verdict is read wrongly.
    """

    clip: float = 0.25
    beta: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(self, clip=0, beta=0)

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return _ERROR, _PROMPT, _support(0), _harm(0)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        size, returns = trajectory.turn_mask.shape[-1], trajectory.returns
        turns = jnp.arange(size)
        untied = (jnp.ptp(returns, -1) > 0)[..., None, None]
        questions = [(_ERROR, untied), (_PROMPT, untied)] + [
            (edge(source), untied & (turns > source))
            for edge in (_support, _harm)
            for source in range(size)
        ]
        verdicts = [
            self._ask(jax.random.fold_in(key, number), probes, trajectory, *question)
            for number, question in enumerate(questions)
        ]
        failed = jnp.stack([verdict.failed for verdict in verdicts], -2)
        yes = jnp.stack([verdict.choice for verdict in verdicts], -2) == 1
        yes &= ~failed.any((-2, -1), keepdims=True)
        support, harm = jnp.split(yes[..., 2:, :], 2, -2)
        advantages = iapo_advantages(
            returns,
            trajectory.to_turns(trajectory.action_mask),
            support,
            harm,
            errors=yes[..., 0, :],
            user_inputs=yes[..., 1, :],
            clip=self.clip,
            beta=self.beta,
        )
        evidence = {"used by": support.sum(-1), "harmed": harm.sum(-1)}
        return Credit.from_turns(trajectory, advantages, evidence=evidence)
