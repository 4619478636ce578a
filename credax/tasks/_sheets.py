"""Reads the rows of a CSV or TSV file, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from credax._core.checks import InputError

SHEET_SUFFIXES = (".csv", ".tsv")
_LONGEST_CELL = 2**28


def read_sheet(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, by the header's names, with its first line."""
    csv.field_size_limit(_LONGEST_CELL)
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            first = file.readline()
            # Where the decimal mark is a comma, spreadsheets save with semicolons.
            marks = "\t" if path.suffix.lower() == ".tsv" else ",;\t"
            # Excel's `sep=;` line only names the mark.
            lines = itertools.chain(["\n" if first.startswith("sep=") else first], file)
            rows = csv.reader(lines, delimiter=max(marks, key=first.count), strict=True)
            names, line = list[str](), 1
            for cells in rows:
                if names and any(map(str.strip, cells)):
                    yield line, _row(names, cells, line)
                elif any(map(str.strip, cells)):
                    names = _header(cells)
                line = rows.line_num + 1
        except UnicodeDecodeError as error:
            raise InputError("it is not UTF-8 text; save it as CSV UTF-8") from error
        except csv.Error as error:
            raise InputError(f"in the row on line {line}: {error}") from error


def _header(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"two columns are named {name!r}")
    return names


def _row(names: list[str], cells: list[str], line: int) -> dict[str, str]:
    if any(map(str.strip, cells[len(names) :])):
        raise InputError(
            f"line {line} has more cells than the header, {names!r:.80}; put the "
            "columns' names in the first row, and quote a cell that holds a comma"
        )
    pairs = itertools.zip_longest(names, cells, fillvalue="")
    row = {name: cell.replace("\r\n", "\n").strip() for name, cell in pairs if name}
    return {name.lower(): cell for name, cell in row.items()} | row  # Prompt is prompt.
