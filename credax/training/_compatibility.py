"""Whether a config's method, task and model can train together."""

import jax

from credax._core.checks import InputError, check_range
from credax.judges import Judge
from credax.methods import (
    GradientEstimate,
    Method,
    Objective,
    check_fit,
    methods_that_fit,
    uses_advantages,
)
from credax.models import (
    TransformerConfig,
)
from credax.tasks import (
    FromFiles,
    Task,
    TextTask,
    check_needs,
)
from credax.training._config import Config, RolesConfig
from credax.training._update._state import check_roles


def check_method(method: Method, task: Task, judge: Judge) -> None:
    try:
        check_fit(method, task, judge)
    except InputError as error:
        fitting = ", ".join(methods_that_fit(task, judge))
        raise InputError(f"{error}; methods that fit: {fitting}") from error


def check_model(config: Config, task: Task, shape: TransformerConfig) -> None:
    spec = task.spec
    # A text model may have more rows than its tokenizer has tokens.
    spare = shape.vocab_size - _ids_in_use(task)
    if spec.max_length > shape.max_positions or spare < 0 or (spare and task.jittable):
        raise InputError(
            f"task {config.task} has {spec.max_length} positions and "
            f"{spec.vocab_size} token ids, but {config.model.pretrained} has "
            f"{shape.max_positions} and {shape.vocab_size}{longest_prompt(task)}"
        )


def _ids_in_use(task: Task) -> int:
    """Counts token ids, without last special ones such as Gemma 3's for images."""
    size = task.spec.vocab_size
    if isinstance(task, TextTask):
        tokenizer = task.tokenizer
        written = (
            f"{tokenizer.chat_template} {tokenizer.bos_token} {tokenizer.eos_token}"
        )
        added = tokenizer.added_tokens_decoder.items()
        unused = {n for n, x in added if x.special and x.content not in written}
        while size - 1 in unused:
            size -= 1
    return size


def check_task(config: Config, method: Method, task: Task) -> None:
    check_roles(config.roles, task)
    if config.roles.apart and "gold" in method.needs:
        raise InputError(
            f"{config.method} scores answers with one model; leave roles.own and "
            "roles.frozen empty"
        )
    if config.eval.agents:
        check_needs("eval.agents", task, {"fork"})
    if config.warm_start.steps and "demonstrate" not in task.provides:
        raise InputError(
            f"task {config.task} has no demonstrations; set warm_start.steps=0"
        )


def check_update(config: Config, method: Method) -> None:
    """Refuses options that the method's kind of update would ignore."""
    name, model = config.method, config.model
    if "score_head" in method.needs and not model.score_head:
        raise InputError(f"{name} trains a score head; set model.score_head")
    if model.head_only and (
        config.warm_start.steps or "score_head" not in method.needs
    ):
        raise InputError(
            "model.head_only leaves no policy to train; it needs warm_start.steps=0 "
            "and a method such as lca"
        )
    if not uses_advantages(method) and config.roles != RolesConfig():
        raise InputError(f"{name} trains one model for all roles; leave roles unset")
    if config.loss.kl_reward_weight and isinstance(method, Objective):
        raise InputError(
            f"{name} has a loss of its own, which loss.kl_reward_weight would not reach"
        )
    if config.loss.kl_reward_weight and "task_reward" in method.needs:
        raise InputError(
            f"{name} credits the task's own reward, which loss.kl_reward_weight would "
            "not reach; use loss.kl_weight"
        )
    if isinstance(method, GradientEstimate) and model.freeze_embeddings:
        raise InputError(
            f"{name} moves all weights or LoRA's; unset model.freeze_embeddings"
        )
    if isinstance(method, GradientEstimate) and config.epochs * config.mini_batches > 1:
        raise InputError(
            f"{name} takes one step for each batch; set epochs=1 and mini_batch_size=0"
        )
    if config.dynamic_sampling:
        check_range("group_size for dynamic_sampling", config.group_size, 2)
        if method._inner._recalls_episodes or isinstance(method, Objective):
            raise InputError(
                f"dynamic_sampling needs groups that are played afresh, but {name} "
                "trains on recorded episodes"
            )
        if "fork" in method.needs and jax.process_count() > 1:
            raise InputError(
                f"dynamic_sampling moves groups between processes, but {name} must "
                "fork each where it was played"
            )


def longest_prompt(task: Task) -> str:
    """Every episode has room for the longest prompt, so one record can be the cause."""
    if not isinstance(task, FromFiles):
        return ""
    length, place = max(task.prompt_lengths)
    return f"; the longest prompt has {length:,} tokens ({place})"
