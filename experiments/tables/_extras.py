"""What a table measures besides training: its audit, and its check."""

from pathlib import Path
from typing import Any

import jax

from credax.audit import audit
from credax.compare import estimate
from credax.rollout import policy_of
from credax.training import Experiment, Progress, cache_folder, warm_start
from experiments._store import Store, as_stored
from experiments.benchmarks._command import commit
from experiments.tables._design import Check, Table


def extras(table: Table, results: Path, **audit_options: Any) -> dict[str, Any]:
    """Each is measured once, and stored."""
    methods = {arm.name: arm.build() for arm in table.audited_arms}
    inputs = {
        "methods": repr(methods),
        "config": as_stored(table.setting.config),
        "audit": table.audit and as_stored(table.audit.config) | audit_options,
    }
    store = Store(results / "comparisons" / f"{table.name}.json", inputs)
    if "machine" not in store.results:
        machine = {"jax": jax.__version__, "device": jax.default_backend()}
        store.add({"machine": machine | {"commit": commit()}})
    if table.audit and "audit" not in store.results:
        report = audit(methods, table.audit.config, **audit_options)
        store.add({"audit": report.to_dict()})
    if table.check and "check" not in store.results:
        store.add({"check": _checked(table.check, Experiment(table.setting.config))})
    return store.results


def _checked(check: Check, experiment: Experiment) -> dict[str, list[float]]:
    experiment.check()
    (backbone, params), config = experiment.load_model(), experiment.config
    if config.warm_start.steps:
        cache = cache_folder(None, config.warm_start)
        params = warm_start(experiment, backbone, params, cache, Progress(quiet=False))
    policy = policy_of(backbone, params, config.temperature)
    samples = check.measure(policy, experiment.task)
    return {name: [*estimate(x)[:2], len(x)] for name, x in samples.items()}
