"""Runs an experiment, and writes its tables and learning curves.

    python -m experiments.tables NAME|all [--quick] [--output=DIR]

A run that is stopped carries on where it was, and two processes divide the work.
Finished runs are never repeated: to repeat them, choose a new `--output`.
"""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from absl import app, flags, logging

from credax._core.files import write_whole
from credax.training import Config, LossConfig, ModelConfig, WarmStartConfig
from experiments._compiling import compile_quickly
from experiments._pages import DOCS, RESULTS
from experiments.tables import _report, named
from experiments.tables._design import Arm, Audit, Table
from experiments.tables._extras import extras

QUICK = flags.DEFINE_bool(
    "quick",
    False,
    "Only tries the table out: a few arms, at a size that means nothing.",
)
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
    paper = table.paper and dataclasses.replace(
        table.paper, claims=table.paper.claims[:1]
    )
    claimed = paper.claims[0][:2] if paper else ()
    kept = {arm.name for arm in (table.arms[0], *claimed)}

    def few(arms: tuple[Arm, ...]) -> tuple[Arm, ...]:
        return tuple(arm for arm in arms if arm.name in kept or arm.is_oracle)

    return dataclasses.replace(
        table,
        title=f"{table.title} (quick: these figures mean nothing)",
        setting=setting,
        arms=few(table.arms),
        paper=paper,
        audit=table.audit
        and Audit(
            dataclasses.replace(table.audit.config, **_TINY), few(table.audit.arms)
        ),
    )


def write(table: Table, results: Path, pages: Path, **audit_options: Any) -> Path:
    more = extras(table, results, **audit_options)
    found = table.setting.run(table.arms, results)
    latex = (grid.latex() for grid in _report.grids(table, found, more).values())
    write_whole(results / f"{table.name}.tex", "\n\n".join(latex) + "\n")
    write_whole(curves := results / f"{table.name}.png", found.picture())
    link = Path(os.path.relpath(curves, pages)).as_posix()
    write_whole(
        page := pages / f"{table.name}.md", _report.page(table, found, more, link)
    )
    return page


def run(names: list[str], quick: bool, output: str | None) -> None:
    tables = named(names)
    output = output or ("runs/quick-tables" if quick else None)
    results, pages = (
        [Path(output).expanduser()] * 2 if output else (RESULTS, DOCS / "tables")
    )
    options = {"prompts": 2, "batches": 48} if quick else {}
    for table in tables:
        print(write(shrunk(table) if quick else table, results, pages, **options))


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every read.
    if QUICK.value:
        compile_quickly()
    try:
        run(arguments[1:], QUICK.value, OUTPUT.value)
    except (ValueError, OSError) as error:
        print("tables:", error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("tables: interrupted; the same command carries on", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    app.run(main)
