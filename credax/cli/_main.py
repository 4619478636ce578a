"""The commands and their flags."""

import dataclasses
import errno
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import huggingface_hub.utils
import jax
from absl import flags

import credax
from credax._core.checks import InputError, check_choice
from credax._core.compilation import keep_compiled_programs
from credax._core.environment import cache_root
from credax.cli import (
    _attribute,
    _audit,
    _compare,
    _display,
    _flags,
    _reproduce,
    _view,
)
from credax.cli._config import read_config_file, resolve, split_overrides
from credax.cli._plot import save_plot
from credax.training import (
    Config,
    Experiment,
    Record,
    Run,
    Workdir,
    group_files,
    load_run,
    read_group,
    train,
    untrained_run,
)

_MAKE_ROOM = "; make room on the disk, and run the same command to carry on"
_EXHAUSTED = re.compile("RESOURCE_EXHAUSTED|Out of memory")
_OUT_OF_MEMORY = (
    "out of memory ({}); close other programs, or lower micro_batch_size or "
    "eval.batch_size, or set model.remat, and run again to carry on. A new run can "
    "also set model.lora_rank or have shorter episodes; attribute has --max_tokens"
)
_CHECKPOINT = "last, best, or a step that was kept."

Overrides = dict[str, Any]


def _train_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config", None, "A Python file that defines get_config().", values
    )
    flags.DEFINE_string(
        "workdir", None, "Where the run is kept; by default in runs/.", values
    )
    flags.DEFINE_string(
        "cache_dir", None, "Where warm starts and compiled programs are kept.", values
    )
    flags.DEFINE_bool(
        "print_config", False, "Print the config instead of training.", values
    )
    flags.DEFINE_bool(
        "accept_changed_code",
        False,
        "Resume although your reward, tools or method were edited.",
        values,
    )
    flags.DEFINE_string("wandb", "", "A project of Weights & Biases to log to.", values)
    _flags.define_process_flags(values)


def _train(values: flags.FlagValues, overrides: Overrides) -> None:
    if not values.print_config:
        _flags.join_processes(values)
    config = resolve(
        {} if values.config is None else read_config_file(values.config), overrides
    )
    if values.print_config:  # Perhaps on a login node, so the devices decide nothing.
        experiment = Experiment(config)
        experiment.complete()
        print(json.dumps(dataclasses.asdict(experiment.config), indent=2))
        return
    run = train(
        config,
        values.workdir,
        cache_dir=values.cache_dir,
        accept_changed_code=values.accept_changed_code,
        wandb=values.wandb,
    )
    for group in _display.explained(run, 1):
        _display.show_curve(run)
        if not _display.has_credit(group) and (saved := _latest_with_credit(run)):
            print(
                f"\nA held-out group tied, so this is from update {saved[0]['step']}."
            )
            group = saved
        _display.explain_toy(run)
        _display.show_group(group)
        print(f"\nPlot: {save_plot(run, group)}")


def _latest_with_credit(run: Run) -> list[Record] | None:
    assert run.workdir is not None
    groups = map(read_group, reversed(group_files(run.workdir / "episodes")))
    return next(filter(_display.has_credit, groups), None)


def _eval_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The run to evaluate.", values)
    flags.DEFINE_string("checkpoint", "last", _CHECKPOINT, values)
    flags.DEFINE_string(
        "config", None, "Or a config file, whose model is evaluated as it is.", values
    )
    flags.DEFINE_integer(
        "show", 3, "Episodes to print.", lower_bound=0, flag_values=values
    )


def _eval(values: flags.FlagValues, overrides: Overrides) -> None:
    run = (_untrained if values.workdir is None else _stored)(values, overrides)
    _display.show_evaluation(run, run.evaluate())
    for group in _display.explained(run, values.show) if values.show else ():
        _display.show_group(group)


def _untrained(values: flags.FlagValues, overrides: Overrides) -> Run:
    if (values.config is None and not overrides) or values["checkpoint"].present:
        raise InputError("eval needs --workdir=DIR, or --config=FILE and no checkpoint")
    given = {} if values.config is None else read_config_file(values.config)
    named = any(name.startswith("method") for name in [*given, *overrides])
    # Any task can show GRPO's credit.
    return untrained_run(
        resolve(given, overrides, None if named else Config(method="grpo"))
    )


def _stored(values: flags.FlagValues, overrides: Overrides) -> Run:
    if values.config is not None:
        raise InputError("give --workdir or --config, not both")
    for name in overrides:
        check_choice("section for eval", name.partition(".")[0], _EVAL_SECTIONS)
    stored = dataclasses.asdict(Workdir(values.workdir).read_config())
    del stored["mesh"]
    config = resolve(stored, overrides)
    return load_run(values.workdir, config=config, checkpoint=values.checkpoint)


def _export_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The run to export.", values, required=True)
    flags.DEFINE_string("checkpoint", "last", _CHECKPOINT, values)
    flags.DEFINE_string(
        "output", None, "A new folder for the model.", values, required=True
    )
    flags.DEFINE_bool(
        "adapter", False, "Write only the LoRA adapters, in PEFT's format.", values
    )
    flags.DEFINE_string(
        "dtype",
        None,
        "float32, bfloat16 or float16. By default one that holds the policy exactly. "
        "The last two can round small updates away.",
        values,
    )


def _export(values: flags.FlagValues, overrides: Overrides) -> None:
    if overrides:
        raise InputError("export takes no --config.* flags")
    run = load_run(values.workdir, checkpoint=values.checkpoint)
    run.export(values.output, adapter=values.adapter, dtype=values.dtype)
    print(f"Exported step {run.step} to {values.output}")


class _Command(NamedTuple):
    summary: str
    define_flags: Callable[[flags.FlagValues], None]
    run: Callable[..., None]  # Of the flags, the overrides and any operands.
    operands: str = ""
    section: str = "config"  # Whose options are set as --section.NAME.


_EVAL_SECTIONS = (
    "eval",
    "mesh",
    "seed",
    "group_size",
    "task_options",
    "method",
    "method_options",
    "judge",
    "judge_options",
)
COMMANDS = {
    "train": _Command(
        "Train a policy, or resume its run. Set any option as --config.NAME=VALUE.",
        _train_flags,
        _train,
    ),
    "eval": _Command(
        "Score a run's checkpoint or any model, and print episodes with their credit.",
        _eval_flags,
        _eval,
    ),
    "view": _Command(
        "Write an HTML report of a run: its curves, and rollouts with their credit.",
        _view.define_flags,
        _view.run,
    ),
    "export": _Command(
        "Write a run's policy as a Hugging Face folder.", _export_flags, _export
    ),
    "compare": _Command(
        "Train several methods over seeds, and write tables and curves.",
        _compare.define_flags,
        _compare.run,
    ),
    "audit": _Command(
        "Find which method's credit is nearest the truth on a task, without training.",
        _audit.define_flags,
        _audit.run,
    ),
    "reproduce": _Command(
        "List the papers, or run one's table: as a toy, small, or at the paper's size.",
        _reproduce.define_flags,
        _reproduce.run,
        "[NAME] ",
    ),
    "attribute": _Command(
        "Give credit to each turn and agent in your logs: files or folders.",
        _attribute.define_flags,
        _attribute.run,
        "FILE... ",
        "judge_options",
    ),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `credax COMMAND [FLAGS]`. Bad input exits with status 2 and one line."""
    huggingface_hub.utils.disable_progress_bars()
    # As `python -m` does, so that `module:Class` finds the user's own files.
    sys.path.append(os.getcwd())
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, flags.Error, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        _fail(f"{error}{_MAKE_ROOM * is_full}")
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or _EXHAUSTED.search(str(error))):
            raise
        _fail(_OUT_OF_MEMORY.format(str(error).partition("\n")[0][:120]))
    except KeyboardInterrupt:
        print("credax: interrupted; what was checkpointed is kept", file=sys.stderr)
        sys.exit(130)


def _fail(message: str) -> NoReturn:
    print("credax:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)


def _dispatch(arguments: list[str]) -> None:
    name, *arguments = arguments or ["--help"]
    if name == "--version":
        print(credax.__version__)
        return
    if name in ("--help", "-h"):
        print("usage: credax COMMAND [--help] [FLAGS]\n")
        print(
            "\n".join(
                f"  {key:11}{command.summary}" for key, command in COMMANDS.items()
            )
        )
        return
    check_choice("command", name, COMMANDS)
    command, values = COMMANDS[name], flags.FlagValues()
    command.define_flags(values)
    if {"--help", "-h"} & set(arguments):
        # absl adds a clause to the help of a flag that can be repeated.
        helps = {flag: values[flag].help.partition(";\n")[0] for flag in values}
        print(f"usage: credax {name} {command.operands}[FLAGS]\n\n{command.summary}\n")
        print("\n".join(f"  --{flag:14}{x}" for flag, x in helps.items()))
        return
    overrides, arguments = split_overrides(arguments, command.section)
    try:
        _, *extra = values([name, *arguments])
    except flags.UnrecognizedFlagError as error:
        check_choice(
            "flag",
            f"--{error.flagname}",
            [*(f"--{f}" for f in values), f"--{command.section}.NAME"],
        )
        raise
    if extra and not command.operands:
        raise InputError(
            f"unexpected argument {extra[0]!r}; flags look like --name=value"
        )
    if name != "train":  # That one must first join its other processes.
        chosen = values["cache_dir"].value if "cache_dir" in values else None
        keep_compiled_programs(cache_root(chosen))
    command.run(values, overrides, *extra)
