"""`credax attribute`: its flags, and its summary in the terminal."""

import dataclasses
import itertools
import sys
from pathlib import Path
from typing import Any

import rich.box
from absl import flags
from rich.table import Table
from rich.text import Text

from credax._core.checks import InputError
from credax.cli._config import nested, parse_value, read_config_file, resolve
from credax.cli._display import Console, one_line, signed
from credax.cli._flags import define, writable
from credax.traces import (
    TARGETS,
    Agreement,
    Credits,
    Episode,
    Options,
    Resumer,
    Row,
    attribute,
    check_replaceable,
    estimate,
    fingerprint,
)

_SHOWN_EPISODES, _SHOWN_TURNS, _SHOWN_AGENTS, _WIDTH = 3, 12, 8, 100
_OPTIONS = {
    "model": "A hub name, a model's folder, or a work folder of credax train.",
    "method": "loo, forward, shapley, lasso, blame, replay or trials.",
    "target": f"What is explained: {', '.join(TARGETS)} or turn:N.",
    "by": "The players: turn or agent.",
    "budget": "Coalitions for shapley and lasso, or replays of an episode.",
    "seed": "Of the sampled coalitions.",
    "max_tokens": "Longer episodes are shortened; by default the model's context.",
    "dtype": "float32 or bfloat16.",
    "judge_url": "For blame, an OpenAI-compatible server that has --model. Set "
    "the judge's other options as --judge_options.NAME=VALUE.",
    "concurrency": "For replay: how many calls run at once.",
    "timeout": "For replay: the seconds that one call of your function may take.",
    "search": "For blame: whole, bisect or linear. With --judge_url, the default "
    "is whole.",
}


def define_flags(values: flags.FlagValues) -> None:
    define(values, _OPTIONS, dataclasses.asdict(Options()))
    flags.DEFINE_string(
        "resume",
        None,
        "For replay: file.py:name, or the work folder or config file of an env, tools "
        "or agent task.",
        values,
    )
    flags.DEFINE_list(
        "agent",
        [],
        "With such a task, a chat server that plays: url=URL,model=NAME.",
        values,
    )
    flags.DEFINE_string("labels", "", "The field that holds people's labels.", values)
    flags.DEFINE_list("fields", [], "Such as gold=labels.answer,reward=score.", values)
    flags.DEFINE_integer(
        "limit", None, "Only the first N episodes.", flag_values=values
    )
    flags.DEFINE_string(
        "rule", "auto", "Of the advantages: lapo, igpo, grpo, dr_grpo or rloo.", values
    )
    flags.DEFINE_float(
        "max_reward", None, "What a success earns, if not 1.", flag_values=values
    )
    flags.DEFINE_string(
        "output", None, "A JSON Lines file; by default in runs/.", values
    )
    flags.DEFINE_string("report", None, "An HTML file.", values)
    flags.DEFINE_bool("dry_run", False, "Only read and count; load no weights.", values)


def run(values: flags.FlagValues, overrides: dict[str, Any], *logs: str) -> None:
    if not logs:
        raise InputError("usage: credax attribute FILE... [FLAGS]; see --help")
    fields, server = _pairs(values, "fields", "PATH"), _pairs(values, "agent", "VALUE")
    options: dict[str, Any] = {
        x: values[x].value for x in _OPTIONS if values[x].present
    }
    options |= {"resume": values.resume}
    options |= {"judge_options": nested(overrides), "max_reward": values.max_reward}
    naming = fields | {f"agent.{name}": x for name, x in server.items()}
    output = values.output or _output_to_carry_on(logs, options, naming)
    options |= {"resume": _resume(values.resume, server)}
    options |= {"fields": fields, "limit": values.limit, "output": output}
    if values.dry_run:
        print(counted := estimate(logs, **options))
        _exit_for(len(counted.skipped))
        return
    if values.report:
        _check_report(values.report, output)
    result = attribute(logs, rule=values.rule, labels=values.labels, **options)
    _show(result)
    if values.labels:
        _show_agreement(result.agreement())
    print(f"Output: {output}")
    if values.report:
        result.save_report(values.report)
        print(f"Report: {values.report}")
    _exit_for(len(result.skipped), result.unfinished)


def _pairs(values: flags.FlagValues, flag: str, kind: str) -> dict[str, str]:
    items: Any = values[flag].value
    if odd := [item for item in items if "=" not in item]:
        raise InputError(f"--{flag} takes NAME={kind} pairs, got {odd[0]!r}")
    return dict(item.split("=", 1) for item in items)


def _resume(name: str | None, server: dict[str, str]) -> Any:
    """A function's name stays as it is."""
    options = {k: x if k == "model" else parse_value(x) for k, x in server.items()}
    if name and name.endswith(".py"):
        return Resumer(resolve(read_config_file(name), {}), **options)
    if name and (":" not in name or "://" in name or Path(name).is_dir()):
        return Resumer(name, **options)
    if server:
        raise InputError("--agent needs a work folder or a config file as --resume")
    return name


def _check_report(report: str, output: str) -> None:
    if not report.lower().endswith((".html", ".htm")):
        raise InputError(f"the report must end in .html, got {report}")
    if writable(report) == writable(output):
        raise InputError("the report and the output need a file each")
    check_replaceable(writable(report))


def _exit_for(skipped: int, unfinished: int = 0) -> None:
    faults = {
        "bad records skipped": skipped,
        "the judge or a replay failed, and a rerun asks again, on episodes": unfinished,
    }
    for fault, count in faults.items():
        if count:
            print(f"credax: {fault}: {count}", file=sys.stderr)
    if skipped or unfinished:
        sys.exit(1)


def _output_to_carry_on(logs: tuple[str, ...], options: Row, fields: Row) -> str:
    """Lets an output of bisect, once the default, carry on if no search is named."""
    new, old = (
        _default_output(logs, Options.read(search | options), fields)
        for search in ({}, {"search": "bisect"})
    )
    return old if Path(old).exists() and not Path(new).exists() else new


def _default_output(logs: tuple[str, ...], options: Options, fields: Row) -> str:
    """The same for the same command, so that it carries on."""
    paths, usual = (
        [Path(log).expanduser().resolve() for log in logs],
        Options().settings,
    )
    given = {name: x for name, x in options.settings.items() if x != usual[name]}
    given |= {"fields": fields} if fields else {}
    given |= {"resume": options.resume} if options.resume else {}
    name = paths[0].name.partition(".")[0]
    return f"runs/credit-{name}-{fingerprint([list(map(str, paths)), given])[:8]}.jsonl"


def _show(credits: Credits) -> None:
    scored = (pair for pair in credits.with_episodes() if pair[1]["turns"])
    for episode, row in itertools.islice(scored, _SHOWN_EPISODES):
        _show_episode(episode, row)
    summary = credits.summary()
    if summary["scored"] > _SHOWN_EPISODES:
        print(f"Those are the first {_SHOWN_EPISODES}; the output has all.")
    print(f"Scored {summary['scored']:,} of {summary['episodes']:,} episodes.")
    for flag, count in summary["flags"].items():
        print(f"  {flag}: {count:,}")
    if summary["kept"] < 1:
        print(f"  Median share of text kept, where shortened: {summary['kept']:.0%}")
    if any(row["target"] and row["target"]["kind"] == "answer" for row in credits):
        print(
            "  Credit toward an agent's own answer says what it relied on, not what "
            "was good. Its advantages come from the rewards alone."
        )
    if "no final answer" in summary["flags"]:
        print("  --target=last_call explains the last tool call instead.")
    if causes := summary["causes"]:
        listed = ", ".join(f"{name} ({count})" for name, count in causes.items())
        print(f"Most often blamed: {one_line(listed)}")
    if summary["suspects"]:
        heads = "goes with failure", "failed with it", "failed without", "p"
        table = Table(*heads, box=rich.box.SIMPLE_HEAD)
        for x in summary["suspects"]:
            table.add_row(
                Text(one_line(x["action"], _WIDTH)),
                f"{x['failed_with']} of {x['trials_with']}",
                f"{x['failed_without']} of {x['trials_without']}",
                f"{x['p_value']:.2g}" + ", clear" * x["is_clear"],
            )
        Console().print(table)
    if len(summary["agents"]) > 1:
        blames = any(summary["blamed_by_quarter"])
        last = "blamed" if blames else "mean credit"
        table = Table("agent", "episodes", last, box=rich.box.SIMPLE_HEAD)
        for name, sums in itertools.islice(summary["agents"].items(), _SHOWN_AGENTS):
            figure = str(sums["blamed"]) if blames else signed(sums["credit"])
            table.add_row(Text(one_line(name, _WIDTH)), str(sums["episodes"]), figure)
        Console().print(table)


def _show_agreement(found: Agreement) -> None:
    scored = f"{found.episodes:,} of the {found.labelled:,} labelled episodes"
    print(f"It scored {scored}. On those, with 95% intervals:")
    table = Table("blaming", "finds a worst step", "AUROC", box=rich.box.SIMPLE_HEAD)
    for name in found.found:
        table.add_row(name, str(found.found[name]), str(found.auroc[name]))
    Console().print(table)


def _show_episode(episode: Episode, row: Row) -> None:
    target, turns = row["target"], [turn for turn in row["turns"] if turn["scored"]]
    explained = f"{target['kind']} {target['text']}"
    print(
        f"\n{one_line(episode.id, _WIDTH)}, credit for: {one_line(explained, _WIDTH)}"
    )
    if blame := row.get("blame"):
        chance = blame.get("probability")
        sure = "" if chance is None else f" ({chance:.0%} likely to be decisive)"
        print(f"Turn {blame['index']}{sure}. {one_line(blame.get('reason', ''))}")
        if row.get("no_single_step", 0) > (chance or 0):
            print(f"No single step is likelier ({row['no_single_step']:.0%}).")
    elif "no_single_step" in row:
        print(f"No single step ({row['no_single_step']:.0%}).")
    largest = sorted(turns, key=lambda turn: -abs(turn["credit"]))[:_SHOWN_TURNS]
    table = Table("turn", "agent", "credit", "action", box=rich.box.SIMPLE_HEAD)
    for turn in sorted(largest, key=lambda turn: turn["index"]):
        error = f" ± {turn['stderr']:.2f}" if turn["stderr"] else ""
        table.add_row(
            str(turn["index"]),
            Text(one_line(turn["agent"], _WIDTH // 3)),
            signed(turn["credit"]) + error,
            Text(one_line(episode.turns[turn["index"]].action, _WIDTH)),
        )
    Console().print(table)
