"""Which methods an audit can measure on a task."""

from collections.abc import Mapping

from credax._core.checks import InputError
from credax._core.devices import device_bytes
from credax.judges import Judge
from credax.methods import (
    Method,
    Shuffled,
    check_fit,
    check_group_size,
    uses_advantages,
)
from credax.tasks import Task
from credax.training import Config, Experiment


def fitting(
    methods: Mapping[str, Method],
    task: Task,
    config: Config,
    judge: Judge,
    skip_unfit: bool,
) -> tuple[dict[str, Method], dict[str, str]]:
    """Returns the methods that fit the task, and what each other one lacks."""
    kept, left_out = {}, {}
    for name, method in methods.items():
        try:
            if not uses_advantages(method):
                raise InputError(
                    f"{name} trains on no advantages that could be audited"
                )
            if config.roles.apart and "gold" in method.needs:
                raise InputError(f"{name} needs roles that share one model")
            check_group_size(method, config.group_size, name)
            check_fit(method, task, judge)
            kept[name] = method
        except InputError as error:
            if not skip_unfit:
                raise
            left_out[name] = str(error)
    if not kept:
        raise InputError("; ".join(["there is no method to audit", *left_out.values()]))
    return kept, left_out


def too_large(methods: Mapping[str, Method], experiment: Experiment) -> dict[str, str]:
    """The critics that have no room beside the policy and those before them."""
    room, left_out = device_bytes() - experiment.footprint().peak, {}
    for name, method in methods.items():
        size = experiment.footprint(method=method).critic
        if size > max(room, 0):
            left_out[name] = f"it has no room for its critic of {size / 1e9:.1f} GB"
        else:
            room -= size
    return left_out


def with_controls(methods: Mapping[str, Method]) -> dict[str, Method]:
    controls = {f"{name}, shuffled": Shuffled(method=x) for name, x in methods.items()}
    return {**methods, **controls}
