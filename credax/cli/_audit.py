"""`credax audit`: its flags, its tables and its plots."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from credax._core.checks import InputError, check_choice
from credax._core.environment import write_whole
from credax.audit import (
    COLUMNS,
    DEFAULT_CONFIG,
    SECTIONS,
    Report,
    Scores,
    audit,
    cells,
    sampled_audit,
    with_controls,
)
from credax.cli._config import read_config_file, resolve
from credax.cli._display import print_table
from credax.cli._flags import define, writable
from credax.compare import new_figure
from credax.methods import METHODS, Method, make_method
from credax.rollout import TooLarge
from credax.training import Config, Progress, Workdir, load_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These would add a minute of compiling.
_SLOW = ("counterfactual_shapley", "difference", "prover")
_EXACT = {
    "prompts": "Exact: how many fixed problems are enumerated.",
    "batches": "Exact: independent batches for each method and policy.",
    "budget": "Exact: an update may spend as many tokens as playing this many batches.",
    "kl": "Exact: the size of the updates whose gain is measured.",
    "aggregation": "Exact: of the loss; token_mean and sequence_mean add a bias.",
}
_SAMPLED = ("workdir", "checkpoint", "minutes", "tokens", "afresh")
_SECTIONS = (*SECTIONS, "method", "method_options", "judge", "judge_options", "mesh")


def define_flags(values: flags.FlagValues) -> None:
    into: dict[str, Any] = {"flag_values": values}
    config = "A training config; by default a small task, which is audited exactly."
    flags.DEFINE_string("config", None, config, **into)
    flags.DEFINE_string("workdir", None, "Or a run, whose policy is audited.", **into)
    flags.DEFINE_string("checkpoint", "last", "last, best, or a step.", **into)
    methods = "Names, module:Class or all; by default those that fit."
    flags.DEFINE_list("methods", None, methods, **into)
    flags.DEFINE_float("minutes", None, "The budget of a sampled audit: 5.", **into)
    flags.DEFINE_integer("tokens", None, "Or its budget in model tokens.", **into)
    flags.DEFINE_bool("afresh", False, "Drop what it measured before.", **into)
    flags.DEFINE_bool("shuffled", False, "Add each method's shuffled control.", **into)
    define(values, _EXACT, audit.__kwdefaults__ or {})
    flags.DEFINE_string("output", None, "A JSON file for the figures.", **into)
    plot = "A PNG file; by default beside --output, or in runs/."
    flags.DEFINE_string("plot", None, plot, **into)
    cache = "Where warm starts and measurements are kept."
    flags.DEFINE_string("cache_dir", None, cache, **into)


def run(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    """The audit is exact where the task can be enumerated, unless a flag chooses."""
    for name in overrides:
        check_choice("section for audit", name.partition(".")[0], _SECTIONS)
    config = _config(values, overrides)
    output = values.output and writable(values.output)
    plot = writable(
        values.plot or (f"{output.with_suffix('')}.png" if output else "runs/audit.png")
    )
    if plot == output or plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(
            f"the plot needs a .png, .pdf or .svg file of its own, not {plot}"
        )
    exact, sampled = ([x for x in n if values[x].present] for n in (_EXACT, _SAMPLED))
    if exact and sampled:
        raise InputError(
            f"--{exact[0]} is for an exact audit, and --{sampled[0]} for a sampled one"
        )
    if not sampled:
        try:
            return _exact(values, overrides, config, output, plot)
        except TooLarge:
            if exact:
                raise
            Progress(quiet=False).say("the task cannot be enumerated, so it is sampled")
    return _sampled(values, overrides, config, output, plot)


def _config(values: flags.FlagValues, overrides: dict[str, Any]) -> Config:
    if values.workdir is None and values["checkpoint"].present:
        raise InputError("--checkpoint needs --workdir")
    if values.workdir is None:
        given = {} if values.config is None else read_config_file(values.config)
        return resolve(given, overrides, None if values.config else DEFAULT_CONFIG)
    if values.config is not None:
        raise InputError("give --workdir or --config, not both")
    stored = dataclasses.asdict(Workdir(values.workdir).read_config())
    del stored["mesh"]
    return resolve(stored, overrides)


def _sampled(
    values: flags.FlagValues,
    overrides: dict[str, Any],
    config: Config,
    output: Path | None,
    plot: Path,
) -> None:
    subject: Any = config
    if values.workdir:
        subject = load_run(values.workdir, config=config, checkpoint=values.checkpoint)
    names = ("minutes", "tokens", "afresh", "shuffled", "cache_dir")
    options: dict[str, Any] = {name: values[name].value for name in names}
    methods = None if values.methods == ["all"] else values.methods
    found = sampled_audit(subject, methods, **options)
    if output:
        write_whole(output, json.dumps(found.to_dict(), indent=2) + "\n")
    found.figure().savefig(plot, dpi=120)
    for part in found.parts():
        if isinstance(part, str):
            print(f"\n{part}")
        else:
            print_table(part.header, part.rows)
    if len(found.shortlist) > 1:
        command = _compare_command(values, overrides, found.shortlist)
        print(f"\nTo check that by training:\n  {command}")
    print(f"\nPlot: {plot}")


def _compare_command(
    values: flags.FlagValues, overrides: dict[str, Any], methods: list[str]
) -> str:
    file = (values.workdir and Path(values.workdir, "config.json")) or values.config
    if not file:  # The audit's own task is not the default of `compare`.
        own = dataclasses.asdict(DEFAULT_CONFIG)
        overrides = {name: own[name] for name in SECTIONS} | overrides
    given = [f"--config={file}"] * bool(file)
    given += [f"--config.{name}={x!r}" for name, x in overrides.items()]
    given += [f"--methods={','.join(methods)}", "--output=runs/compare"]
    return shlex.join(["credax", "compare", *given])


def _exact(
    values: flags.FlagValues,
    overrides: dict[str, Any],
    config: Config,
    output: Path | None,
    plot: Path,
) -> None:
    chosen = bool(values.config) or any(name.startswith("method") for name in overrides)
    everything = values.methods == ["all"] or not (chosen or values.methods)
    left_out = ("shuffled", *(() if values.methods else _SLOW))
    names = [n for n in METHODS if n not in left_out] if everything else values.methods
    methods = _methods(
        config if chosen else None, names or ["rloo", "oracle"], values.shuffled
    )
    options: dict[str, Any] = {name: values[name].value for name in _EXACT}
    report = audit(
        methods, config, skip_unfit=everything, cache_dir=values.cache_dir, **options
    )
    if output:
        write_whole(output, json.dumps(report.to_dict(), indent=2) + "\n")
    _show(report)
    _draw(report).savefig(plot, dpi=120)
    print(f"Plot: {plot}")


def _methods(
    config: Config | None, names: list[str], shuffled: bool
) -> dict[str, Method]:
    """The config's method comes first, so that a fault in it shows early."""
    methods = {}
    if config is not None:
        given = config.method_options
        name = " ".join([config.method, *(f"{key}={given[key]}" for key in given)])
        methods[name] = make_method(config.method, given, "method_options.")
    methods |= {name: make_method(name, {}) for name in names}
    return with_controls(methods) if shuffled else methods


def _ranked(scores: Scores) -> list[str]:
    gains = {name: figures.gain for name, figures in scores.methods.items()}
    return sorted(gains, key=lambda name: (gains[name] is None, -(gains[name] or 0)))


def _show(report: Report) -> None:
    print(
        "\n{episodes:,} episodes of {task}; {batches} batches of {batch_size} groups "
        "of {group_size}; {aggregation} aggregation.\nGain: the exact rise in return "
        "from an update of KL {kl}. ± is one standard error.".format_map(
            report.settings
        )
    )
    for name, scores in (("Weak", report.weak), ("Stronger", report.stronger)):
        print(
            f"\n{name} policy: return {scores.expected_return:.3f}, "
            f"{scores.update_tokens:,.0f} tokens an update; "
            f"the exact gradient gains {scores.exact_gain:.4f}"
        )
        figures = {k: dataclasses.asdict(scores.methods[k]) for k in _ranked(scores)}
        print_table(["Method", *COLUMNS], [[k, *cells(x)] for k, x in figures.items()])
        if any(None in (x.gain, x.bias) for x in scores.methods.values()):
            print("What is unresolved needs more --batches.")


def _draw(report: Report) -> "Figure":
    names = _ranked(report.weak)
    figure = new_figure(11, 1.5 + 0.3 * len(names))
    panels = figure.subplots(1, 3, sharey=True)
    policies = {"weak policy": report.weak, "stronger policy": report.stronger}
    for index, (policy, scores) in enumerate(policies.items()):
        rows = [vars(scores.methods[name]) for name in names]
        for axes, field in zip(panels, ("gain", "bias", "variance"), strict=True):
            values, errors = np.array(
                [[r[field], r.get(f"{field}_stderr", 0)] for r in rows], float
            ).T
            places = np.arange(len(names)) + 0.25 * index - 0.125
            axes.errorbar(values, places, xerr=1.96 * errors, fmt="o", label=policy)
        panels[0].axvline(scores.exact_gain, color=f"C{index}", linestyle=":")
    panels[0].set_yticks(range(len(names)), names, parse_math=False)
    panels[0].invert_yaxis()
    panels[0].set(xlabel="gain at equal tokens (dotted: exact gradient)")
    panels[1].set(xlabel="bias, with 95% intervals")
    panels[1].axvline(0, color="black", linewidth=0.8)
    panels[2].set(xlabel="variance of a batch", xlim=(0, None))
    figure.legend(
        *panels[2].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    return figure
