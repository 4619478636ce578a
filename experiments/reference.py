"""Writes the manual's reference pages from classes, docstrings and flags.

python -m experiments.reference
"""

import dataclasses
import inspect
import re
from typing import Any, NamedTuple

from absl import flags

from credax._core.options import option_fields
from credax.cli._main import COMMANDS
from credax.methods import METHODS
from credax.tasks import TEAMS
from credax.training import Config
from credax.training._names import JUDGES, TASKS
from experiments._fits import TEXT_TASKS, grid
from experiments._functions import functions_by_question
from experiments._pages import DOCS, render
from experiments.tables import TABLES

_FAMILIES = {
    "_outcome": "From outcomes",
    "_turns": "From turn rewards and facts",
    "_rescore": "From rescoring",
    "_replay": "From replays and forks",
    "_judged": "From a judge",
    "_teams": "For teams",
    "_shuffled": "A control",
}
_LABELLED = re.compile(r"^(Use when|Cost|Fidelity): (.*)\.$", re.MULTILINE)


class Entry(NamedTuple):
    name: str
    text: str
    options: list[tuple[str, str, str]]  # Each name, default and meaning.
    labels: dict[str, str]


def entry(name: str, cls: type) -> Entry:
    text = (inspect.getdoc(cls) or "").partition("\n\nAttributes:")[0]
    meanings: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        listed = inspect.cleandoc(base.__doc__ or "").partition("\nAttributes:")[2]
        meanings |= re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", listed, re.MULTILINE)
    options = [
        (option, _default(field), " ".join(meanings[option].split()))
        for option, field in option_fields(cls).items()
        if option != "tokenizer" and not dataclasses.is_dataclass(field.default)
    ]
    labels = dict(_LABELLED.findall(text))
    return Entry(name, _LABELLED.sub("", text).strip(), options, labels)


def _default(field: dataclasses.Field[Any]) -> str:
    value = field.default
    if field.default_factory is not dataclasses.MISSING:
        value = field.default_factory()
    if value is dataclasses.MISSING:
        return "required"
    if value in ("", (), {}):
        return ""
    return f"`{value}`" if len(str(value)) < 30 else "see the class"


def _method(name: str) -> Entry:
    method, described = METHODS[name](), entry(name, METHODS[name])
    needs = [f"`{need}`" for need in sorted(method.needs)]
    needs += ["a judge"] * bool(method.criteria)
    needs += ["several roles"] * ("._teams." in type(method).__module__)
    tables = [
        table
        for table in TABLES.values()
        if any(arm.method == name for arm in table.arms)
    ]
    # A baseline is in nearly every table, and is shown by the leaderboards alone.
    tables = [x for x in tables if not x.claims] if len(tables) > 4 else tables
    described.labels.update(
        {
            "Text task": f"[`{TEXT_TASKS[name]}`](options.md#{TEXT_TASKS[name]})",
            "Needs": ", ".join(needs),
            "Smallest group": str(method.min_group_size),
            "Default loss": ", ".join(f"`{x}`" for x in method.paper_loss.values()),
            "Results": ", ".join(f"[{x.name}](tables/{x.name}.md)" for x in tables),
        }
    )
    return described


def _flags(command: Any) -> list[flags.Flag]:
    command.define_flags(values := flags.FlagValues())
    return [values[name] for name in values]


def pages() -> dict[str, str]:
    families: dict[str, list[Entry]] = {title: [] for title in _FAMILIES.values()}
    for name, cls in sorted(METHODS.items()):
        families[_FAMILIES[cls.__module__.split(".")[2]]].append(_method(name))
    sections = [
        entry(name, type(field.default))
        for name, field in option_fields(Config).items()
        if dataclasses.is_dataclass(field.default)
    ]
    kinds: dict[str, Any] = {"Tasks": TASKS, "Team shapes": TEAMS, "Judges": JUDGES}
    values = {
        "methods.md": {"families": families},
        "config.md": {"run": entry("", Config), "sections": sections},
        "options.md": {
            "kinds": {k: [entry(*x) for x in each.items()] for k, each in kinds.items()}
        },
        "functions.md": {"questions": functions_by_question()},
        "fits.md": dict(zip(("header", "rows"), grid(), strict=True)),
        "commands.md": {
            "commands": [(name, x, _flags(x)) for name, x in COMMANDS.items()]
        },
    }
    return {page: render(page, **given) for page, given in values.items()}  # type: ignore[arg-type]


if __name__ == "__main__":
    for name, page in pages().items():
        (DOCS / name).write_text(page, encoding="utf-8")
