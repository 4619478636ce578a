"""What a recipe would take, from its definition alone."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from credax._core.checks import InputError
from credax._core.devices import Accelerators, supposing
from credax.compare import Grid
from credax.data import DATA_SETS
from credax.methods import make_method
from credax.papers._architectures import ARCHITECTURES
from credax.papers._design import Benchmark, Table
from credax.papers._scales import chosen
from credax.tasks import Spec
from credax.training import (
    Config,
    Footprint,
    as_run,
    check_memory,
    fitted_mesh,
    footprint,
)

NODE = Accelerators(8, int(0.75 * 80 * 2**30))  # JAX takes three quarters of a card.


def plan(
    name: str,
    *,
    scale: str = "toy",
    tables: Sequence[str] | None = None,
    arms: Sequence[str] | None = None,
    seeds: int | None = None,
    tune: bool = False,
    changes: Mapping[str, Any] | None = None,
) -> str:
    """The arms, downloads, servers, memory and tokens of `reproduce`, in Markdown."""
    recipe, parts, count = chosen(
        name, scale, tables=tables, arms=arms, seeds=seeds, tune=tune, changes=changes
    )
    sections = [
        f"{recipe.citation}. Fidelity: {recipe.fidelity}. {recipe.lacking}".strip()
    ]
    for part in parts:
        lines = _toy(part) if isinstance(part, Table) else _real(part, scale, count)
        sections += [f"# {part.name}: {part.title}", *filter(None, lines)]
    return "\n\n".join(sections)


def memory_of(table: Benchmark, config: Config) -> tuple[Config, Footprint]:
    """Returns the config with its mesh on the supposed devices, and its memory."""
    shape = as_run(ARCHITECTURES[config.model.pretrained][0], config.model)
    size, method = table.episode, make_method(config.method, config.method_options)
    spec = Spec(
        vocab_size=shape.vocab_size,
        max_turns=size.contexts,
        max_action_tokens=1,
        max_length=size.context,
        contexts=size.contexts,
    )
    needs = functools.partial(footprint, model=shape, spec=spec, method=method)
    config = dataclasses.replace(config, mesh=fitted_mesh(config, needs))
    return config, needs(config)


def _toy(table: Table) -> list[str]:
    setting = table.setting
    runs = len(setting.seeds) + len(setting.learning_rates) * len(setting.tuning_seeds)
    return [
        "Arms: " + ", ".join(f"{x.title} (`{x.name}`)" for x in table.arms) + ".",
        f"Each makes {runs} runs of {setting.config.steps} updates on "
        f"`{setting.config.task}`, and at least {runs * setting.token_budget:,} "
        "tokens. It needs a CPU, about 2 GB of memory, and no download or server.",
    ]


def _real(table: Benchmark, scale: str, seeds: int) -> list[str]:
    configs = {arm.name: table.config_of(arm.name) for arm in table.arms}
    header = ["Arm", "Name", "Method", "Updates", "Episodes"]
    rows = [
        [arm.title, arm.name, x.method, f"{x.steps:,}", f"{_episodes(x):,}"]
        for arm, x in zip(table.arms, configs.values(), strict=True)
    ]
    models = dict.fromkeys(x.model.pretrained for x in configs.values())
    downloads = [
        [x, f"https://huggingface.co/{x}", *_size_and_licence(x)] for x in models
    ]
    for name in table.data_sets:
        size = (data := DATA_SETS[name]).megabytes
        amount = "not known" if size is None else f"{size:,g} MB"
        downloads.append([name, data.address, amount, data.licence])
    tokens = seeds * table.episode.typical * sum(map(_episodes, configs.values()))
    if scale == "paper":
        header.append("On 8 GPUs of 80 GB")
        rows = [[*row, _devices(table, configs[row[1]])] for row in rows]
    return [
        Grid("", header, rows).markdown(),
        Grid("", ["Download", "Address", "Size", "Licence"], downloads).markdown(),
        "\n".join(f"- First: {step}" for step in table.steps),
        "\n".join(f"- Start: {server}" for server in table.servers),
        "\n".join(f"- Differs from the paper: {x.text}" for x in table.stand_ins),
        f"With {seeds} seed{'s' * (seeds > 1)} it plays about {tokens:.1e} tokens, at "
        f"a guess of {table.episode.typical:,} an episode, besides what probes spend."
        if scale == "paper"
        else "It needs a CPU and about 8 GB of memory.",
    ]


def _episodes(config: Config) -> int:
    return config.steps * config.batch_size * config.group_size


def _size_and_licence(model: str) -> list[str]:
    if model not in ARCHITECTURES:
        return ["not known", "see its page"]
    _, parameters, licence = ARCHITECTURES[model]
    return [f"{2 * parameters / 1e6:,.0f} MB", licence]


def _devices(table: Benchmark, config: Config) -> str:
    if config.model.pretrained not in ARCHITECTURES:
        return "not known for this model"
    with supposing(NODE):
        config, needs = memory_of(table, config)
        try:
            check_memory(needs)
        except InputError as error:
            return f"does not fit: {error}"
    mesh = f"mesh.data={config.mesh.data}, mesh.fsdp={config.mesh.fsdp}"
    return f"{needs.peak / 1e9:.0f} GB each, with {mesh}"
