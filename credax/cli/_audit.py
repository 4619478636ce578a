"""`credax audit`: its flags, its table and its plot."""

import dataclasses
import json
from typing import Any

import numpy as np
import rich.box
from absl import flags
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from credax._core.checks import InputError, check_choice
from credax.audit import COLUMNS, DEFAULT_CONFIG, SECTIONS, Report, Scores, audit, cells
from credax.cli._config import read_config_file, resolve
from credax.cli._display import Console
from credax.cli._flags import define, writable
from credax.methods import METHODS, Method, Shuffled, make_method
from credax.training import Config

# These would add a minute of compiling.
_SLOW = ("counterfactual_shapley", "difference", "prover")
_OPTIONS = {
    "prompts": "How many fixed problems are enumerated.",
    "batches": "Independent batches for each method and policy.",
    "budget": "An update may spend as many tokens as playing so many batches.",
    "kl": "The size of the updates whose gain is measured.",
    "aggregation": "Of the loss; token_mean and sequence_mean add a bias of their own.",
}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config", None, "A training config, in place of the audit's own.", values
    )
    flags.DEFINE_list(
        "methods", None, "Names, module:Class or all; by default most that fit.", values
    )
    flags.DEFINE_bool("shuffled", False, "Add each method's shuffled control.", values)
    define(values, _OPTIONS, audit.__kwdefaults__ or {})
    flags.DEFINE_string("output", None, "A JSON file for the figures.", values)
    flags.DEFINE_string(
        "plot", None, "A PNG file; by default beside --output, or in runs/.", values
    )
    flags.DEFINE_string("cache_dir", None, "Where warm starts are shared.", values)


def run(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    for name in overrides:
        check_choice(
            "section for audit",
            name.partition(".")[0],
            (*SECTIONS, "method", "method_options"),
        )
    if values.config is None:
        config = resolve({}, overrides, DEFAULT_CONFIG)
    else:
        config = resolve(read_config_file(values.config), overrides)
    output = values.output and writable(values.output)
    plot = writable(
        values.plot or (f"{output.with_suffix('')}.png" if output else "runs/audit.png")
    )
    if plot == output or plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(
            f"the plot needs a .png, .pdf or .svg file of its own, not {plot}"
        )

    chosen = bool(values.config) or any(name.startswith("method") for name in overrides)
    everything = values.methods == ["all"] or not (chosen or values.methods)
    left_out = ("shuffled", *(() if values.methods else _SLOW))
    names = [n for n in METHODS if n not in left_out] if everything else values.methods
    methods = _methods(
        config if chosen else None, names or ["rloo", "oracle"], values.shuffled
    )

    options: dict[str, Any] = {name: values[name].value for name in _OPTIONS}
    report = audit(
        methods, config, skip_unfit=everything, cache_dir=values.cache_dir, **options
    )
    if output:
        output.write_text(json.dumps(report.to_dict(), indent=2) + "\n")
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
    if shuffled:
        methods |= {
            f"{name}, shuffled": Shuffled(method=m) for name, m in methods.items()
        }
    return methods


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
        table = Table(
            "Method", *COLUMNS, box=rich.box.SIMPLE_HEAD, padding=(0, 0, 0, 1)
        )
        for method in _ranked(scores):
            table.add_row(
                Text(method), *cells(dataclasses.asdict(scores.methods[method]))
            )
        Console().print(table)
        if any(None in (x.gain, x.bias) for x in scores.methods.values()):
            print("What is unresolved needs more --batches.")


def _draw(report: Report) -> Figure:
    names = _ranked(report.weak)
    figure = Figure(figsize=(11, 1.5 + 0.3 * len(names)), layout="constrained")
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
