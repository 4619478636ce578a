"""A judge that reads a trained reward model's step scores."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_choice
from credax.judges._judge import Criterion, Judge, Verdicts
from credax.models import (
    DTYPES,
    Transformer,
    error_probs,
    load_config,
    load_pretrained,
    load_tokenizer,
    word_tokenizer,
)
from credax.tasks import Task, TextTask, name_of
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardModelJudge(Judge):
    """Picks the option whose `Criterion.step_scores` is nearest to the model's score.

    The model reads the episode's own tokens, so it must have the policy's vocabulary.
    It is not shown the criterion's question.

    Attributes:
        model: A folder that `credax export` wrote from a run of `lca`, or its hub name.
        dtype: `float32` or `bfloat16`.
    """

    model: str
    dtype: str = "float32"

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, DTYPES)

    def check(self, task: Task, criterion: Criterion) -> None:
        if criterion.step_scores is None:
            raise InputError(
                "a reward model only scores steps, and cannot answer "
                f"{criterion.question!r}; set judge to exact, local or openai"
            )
        shape, tokenizer = load_config(self.model), load_tokenizer(self.model)
        if not shape.score_head:
            raise InputError(f"{self.model} has no score head; train one with lca")
        ours = (
            task.tokenizer
            if isinstance(task, TextTask)
            else word_tokenizer(task.vocabulary)
        )
        if tokenizer is None or tokenizer.get_vocab() != ours.get_vocab():
            raise InputError(
                f"{self.model} has another vocabulary than {name_of(task)}"
            )
        if task.spec.max_length > shape.max_positions:
            raise InputError(
                f"{name_of(task)} has {task.spec.max_length} positions, but "
                f"{self.model} has {shape.max_positions}"
            )

    def decide(
        self,
        key: jax.Array,
        task: Task,
        trajectory: Trajectory,
        criterion: Criterion,
        where: jax.Array,
    ) -> Verdicts:
        scores = 1 - error_probs(self._model, trajectory)
        nearest = abs(scores[..., None] - jnp.array(criterion.step_scores)).argmin(-1)
        # A silenced turn has no token to be scored at.
        failed = where & (trajectory.to_turns(trajectory.action_mask) == 0)
        fallback = criterion.options.index(criterion.fallback)
        return Verdicts(
            choice=jnp.where(failed, fallback, jnp.where(where, nearest, 0)),
            failed=failed,
            tokens=trajectory.token_mask.sum(),
        )

    def check_connection(self) -> None:
        _ = self._model

    @functools.cached_property
    def _model(self) -> Transformer:
        with jax.ensure_compile_time_eval():  # The first use may be inside `jit`.
            return load_pretrained(self.model, dtype=self.dtype)[0]
