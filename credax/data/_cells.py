"""Lists and objects in a table's cells, as JSON, pandas and NumPy write them."""

import ast
import contextlib
import json
import re
from typing import Any

from credax._core.checks import InputError

_BRACKETED = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\.\.\.|-?\d[\w.]*(?:(?<=e)[-+]\d+)?"""
    r"|,\s*dtype=[^)]*|(?:array|np\.\w+)\(|\w+|\S"
)
_NEVER_LISTS = ("prompt", "question", "problem", "title", "text", "contents")


def structured(value: Any) -> Any:
    """The list or dict that a text spells. Anything else is returned as it is."""
    if not (isinstance(value, str) and _BRACKETED.fullmatch(value.strip())):
        return value
    with contextlib.suppress(ValueError):
        return json.loads(value)
    written, tokens = [""], _TOKEN.findall(value)
    for token in (x for x in tokens if "dtype=" not in x or x[0] != ","):
        # NumPy puts no commas between items, and Python would join such texts.
        is_next = written[-1][-1:] not in ("", *"[{(,:") and token not in "]}),:"
        written += [","] * is_next + ["(" if token.endswith("(") else token]
    try:
        found = ast.literal_eval("".join(written))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return value
    if "..." in tokens and len(found) > 1:
        raise InputError(f"NumPy left out part of {value!r:.60}; save it as JSON")
    return found if isinstance(found, list | dict) and "..." not in tokens else value


def list_columns(rows: list[dict[str, str]]) -> set[str]:
    """Returns the columns in which every filled cell is in brackets."""
    names = {name for row in rows for name in row}
    return names - {
        name
        for row in rows
        for name, cell in row.items()
        if cell and not _BRACKETED.fullmatch(cell)
    }


def with_structures(row: dict[str, str], columns: set[str]) -> dict[str, Any]:
    """Among other texts, `[0, 1]` may be an interval; a list of texts is a list."""

    def is_list(name: str, cell: str) -> bool:
        is_likely = name in columns or "'" in cell or '"' in cell
        return is_likely and name.lower() not in _NEVER_LISTS

    return {k: structured(x) if is_list(k, x) else x for k, x in row.items()}


def check_whole(value: Any, name: str) -> None:
    if isinstance(value, str) and re.match(r"""\s*\[\s*['"]""", value):
        raise InputError(f"'{name}' looks like a list, but is none: {value!r:.60}")
