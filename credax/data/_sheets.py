"""Reads the rows of a CSV or TSV file, as spreadsheets save them."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from credax._core.checks import InputError

SHEET_SUFFIXES = (".csv", ".tsv")
_LONGEST_CELL = 2**28
_TOP = 10  # The lines among which the header is sought.
_USUAL_NAMES = {
    "prompt",
    "question",
    "question_text",
    "problem",
    "messages",
    "contents",
}


def read_sheet(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each non-empty row as a dict, with the number of its first line."""
    csv.field_size_limit(_LONGEST_CELL)
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            line = 1
            top = list(itertools.islice(file, _TOP))
            # Where the decimal mark is a comma, spreadsheets save with semicolons.
            marks = "\t" if path.suffix.lower() == ".tsv" else ",;\t"
            start = _header_line(top, marks)
            mark = max(marks, key="".join(top[start : start + 1]).count)
            lines = itertools.chain(["\n"] * start, top[start:], file)
            rows = csv.reader(lines, delimiter=mark, strict=True)
            names = list[str]()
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


def _header_line(top: list[str], marks: str) -> int:
    """Past empty rows and Excel's `sep=;`; and past a title, if the names are usual."""
    lines = [
        n for n, x in enumerate(top) if x.strip(marks + " \r\n") and x[:4] != "sep="
    ]
    for place, line in enumerate(lines):
        mark = max(marks, key=top[line].count)
        *above, names = (
            next(csv.reader([top[n]], delimiter=mark)) for n in lines[: place + 1]
        )
        # A title starts in the first column, where pandas leaves its index unnamed.
        are_titles = all(x[0] and sum(map(bool, x)) < max(len(names), 2) for x in above)
        if are_titles and _USUAL_NAMES & {name.strip().lower() for name in names}:
            return line
    return lines[0] if lines else 0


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
