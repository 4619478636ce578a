"""Runs an experiment, and writes its summary, its page and its learning curves.

    python -m experiments.tables NAME|all [--quick] [--output=DIR]
    python -m experiments.tables all --pages

A run that is stopped carries on where it was, and two processes divide the work.
Finished runs are never repeated: to repeat them, choose a new `--output`.
"""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

from credax._core.environment import write_whole
from credax.audit import audit
from credax.compare import Comparison
from credax.papers._design import Arm, Audit, Table
from credax.papers._summary import run_check, summarise
from credax.training import Config, LossConfig, ModelConfig, WarmStartConfig
from experiments import _store
from experiments._compiling import compile_quickly
from experiments._pages import DOCS, RESULTS
from experiments.benchmarks._command import commit
from experiments.tables import WITH_CURVES, _report, named

QUICK = flags.DEFINE_bool(
    "quick",
    False,
    "Only tries the table out: a few arms, at a size that means nothing.",
)
PAGES = flags.DEFINE_bool("pages", False, "Only writes pages, from stored summaries.")
OUTPUT = flags.DEFINE_string(
    "output",
    None,
    "A folder for all files, in place of the project's results and docs.",
)

_TINY: dict[str, Any] = {
    "model": ModelConfig(
        width=8, num_layers=1, num_heads=1, num_kv_heads=1, mlp_width=8
    ),
    "warm_start": WarmStartConfig(steps=0),
    "batch_size": 2,
    "group_size": 4,
}


def _small_task(config: Config) -> dict[str, Any]:
    options = config.task_options
    if config.task != "hops":
        return options
    small = {"min_hops": 1, "max_hops": 2, "max_searches": 2, "legal_only": True}
    return options | small | {"num_entities": 3 + options.get("num_answers", 1)}


def _tiny(config: Config) -> dict[str, Any]:
    if config.model.pretrained:
        return _TINY | {"model": config.model}
    model = dataclasses.replace(_TINY["model"], score_head=config.model.score_head)
    return _TINY | {"model": model}


def shrunk(table: Table) -> Table:
    """The baseline, the oracle and the first claim's arms, since each arm compiles."""
    config = dataclasses.replace(
        table.setting.config,
        task_options=_small_task(table.setting.config),
        steps=2,
        loss=LossConfig(kl_weight=0),
        eval=dataclasses.replace(table.setting.config.eval, every=1, episodes=16),
        **_tiny(table.setting.config),
    )
    setting = dataclasses.replace(
        table.setting,
        config=config,
        token_budget=60,
        learning_rates=table.setting.learning_rates[:1],
        tuning_seeds=table.setting.tuning_seeds[:1],
        seeds=table.setting.seeds[:5],
    )
    claims = table.claims[:1]
    claimed = claims[0][:2] if claims else ()
    kept = {arm.name for arm in (table.arms[0], *claimed)}

    def few(arms: tuple[Arm, ...]) -> tuple[Arm, ...]:
        return tuple(arm for arm in arms if arm.name in kept or arm.is_oracle)

    return dataclasses.replace(
        table,
        title=f"{table.title} (quick: these figures mean nothing)",
        setting=setting,
        arms=few(table.arms),
        claims=claims,
        audit=table.audit
        and Audit(
            dataclasses.replace(table.audit.config, **_TINY), few(table.audit.arms)
        ),
    )


def write(table: Table, results: Path, **audit_options: Any) -> None:
    found = table.setting.run(table.arms, results / "comparisons")
    machine = {"jax": jax.__version__, "device": jax.default_backend()}
    more: dict[str, Any] = {"machine": machine | {"commit": commit()}}
    if table.audit:
        methods = {arm.name: arm.build() for arm in table.audited_arms}
        more["audit"] = audit(methods, table.audit.config, **audit_options).to_dict()
    checked = run_check(table.check, table.setting.config) if table.check else {}
    save(table, found, checked, more, results)


def save(
    table: Table, found: Comparison, checked: Any, more: dict[str, Any], results: Path
) -> None:
    command = {"command": f"python -m experiments.tables {table.name}"}
    path = _report.summary_file(table.name, results)
    _store.write(path, command | more | summarise(table, found, checked))
    if table.name in WITH_CURVES:
        _report.save_picture(found.picture(), path.with_suffix(".png"))


def write_page(table: Table, results: Path, pages: Path) -> Path:
    path = _report.summary_file(table.name, results)
    link = Path(os.path.relpath(path.with_suffix(".png"), pages)).as_posix()
    text = _report.full_page(
        table, _store.read(path), link * (table.name in WITH_CURVES)
    )
    write_whole(page := pages / f"{table.name}.md", text)
    return page


def run(names: list[str], quick: bool, output: str | None, trains: bool = True) -> None:
    tables = named(names)
    output = output or ("runs/quick-tables" if quick else None)
    results, pages = (
        [Path(output).expanduser()] * 2 if output else (RESULTS, DOCS / "tables")
    )
    options = {"prompts": 2, "batches": 48} if quick else {}
    for table in map(shrunk, tables) if quick else tables:
        if trains:
            write(table, results, **options)
        print(write_page(table, results, pages))


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every read.
    if QUICK.value:
        compile_quickly()
    try:
        run(arguments[1:], QUICK.value, OUTPUT.value, not PAGES.value)
    except (ValueError, OSError) as error:
        print("tables:", error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("tables: interrupted; the same command carries on", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    app.run(main)
