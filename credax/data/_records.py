"""Reads the records of a JSON, JSON Lines, Parquet, CSV or TSV file."""

import codecs
import contextlib
import functools
import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from credax._core.checks import InputError
from credax._core.environment import import_extra
from credax.data._cells import list_columns, with_structures
from credax.data._sets import PREFIX, located
from credax.data._sheets import SHEET_SUFFIXES, read_sheet

_PARQUET_ROWS = 256
_SPACE = re.compile(r"\s*")
_OPENS = re.compile(rb"\s*[{[]")
_RECORD_LINE = re.compile(rb"{ *\S")  # Not the lone brace of an indented object.
_DECODER = json.JSONDecoder()

T = TypeVar("T")


def read_files(
    option: str, files: tuple[str, ...], read: Callable[[str], list[T]]
) -> list[T]:
    if not files or isinstance(files, str):
        raise InputError(f"{option} must be a list of at least one file")
    return [item for file in files for item in read(file)]


def read_each(
    path: str | os.PathLike[str], convert: Callable[[dict[str, Any]], T], kind: str
) -> list[T]:
    return [item for _, item in read_placed(path, convert, kind)]


def read_placed(
    path: str | os.PathLike[str], convert: Callable[[dict[str, Any]], T], kind: str
) -> list[tuple[str, T]]:
    """Converts every record, and gives its place. An error names the first bad one."""
    file = located(path)
    items, records = [], read_records(file)
    if is_sheet := Path(file).suffix.lower() in SHEET_SUFFIXES:
        records = iter(rows := list(records))
        columns = list_columns([row for _, row in rows if isinstance(row, dict)])
    for place, record in records:
        if isinstance(record, InputError):
            raise record
        place = f"{path}{place.removeprefix(str(file))}"  # As the option names it.
        try:
            if not isinstance(record, dict):
                raise InputError(f"a record must be a JSON object, got {record!r:.40}")
            given = with_structures(record, columns) if is_sheet else record
            items.append((place, convert(given)))
        except InputError as error:
            header = f" (the header row has {list(record)!r:.120})" if is_sheet else ""
            raise InputError(f"{place}: {error}{header}") from error
    if not items:
        raise InputError(f"{path} holds no {kind}")
    return items


def file_name(place: str, files: tuple[str, ...]) -> str:
    """A short name for the one of several files that a record is in; of one, none."""
    if len(set(files := tuple(map(str, files)))) < 2:
        return ""
    return _short_name(max(filter(place.startswith, files), key=len), files)


@functools.cache
def _short_name(own: str, files: tuple[str, ...]) -> str:
    for depth in range(1, len(Path(own).parts) + 1):
        names = [_name(file, depth) for file in set(files)]
        if len(set(names)) == len(names):
            return _name(own, depth)
    return f"{files.index(own) + 1}_{_name(own, 1)}"


def _name(file: str, depth: int) -> str:
    *folders, name = Path(file.removeprefix(PREFIX)).parts[-depth:]
    return "_".join([*folders, name.partition(".")[0]]).replace("/", "")


def as_text(value: Any, name: str) -> str:
    # Spreadsheets and pandas turn an answer such as "1987" into a number.
    if type(value) not in (str, int, float) or value != value or not str(value).strip():
        raise InputError(f"'{name}' must be text, got {value!r:.40}")
    text = str(int(value) if type(value) is float and value.is_integer() else value)
    return whole_characters(text)


def parsed(value: Any) -> Any:
    """Columns and attributes often hold JSON as a string."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def whole_characters(text: str) -> str:
    """Scraped JSON can hold half an emoji, which no tokenizer accepts."""
    return text.encode(errors="replace").decode()


def read_records(
    path: str | os.PathLike[str],
    *,
    max_bytes: int = 2**62,
    is_record: Callable[[list[Any]], bool] = lambda _: False,
) -> Iterator[tuple[str, Any]]:
    """Yields each record with its place, such as `dev.json, line 3`, as it reads.

    Unless its name shows it to be a table, the file is a series of JSON values, and an
    array stands for its items, unless it `is_record`. That covers one array, JSON
    Lines, and several such files joined together. What cannot be read is yielded as an
    `InputError` that names its place.
    """
    file = Path(path).expanduser()
    try:
        if file.suffix.lower() == ".parquet":
            yield from ((f"{path}, row {n}", x) for n, x in enumerate(_rows(file), 1))
            return
        if file.suffix.lower() in SHEET_SUFFIXES:
            yield from ((f"{path}, line {n}", x) for n, x in read_sheet(file))
            return
        for line, data in _pieces(file, max_bytes):
            try:
                yield from _values(data, str(path), line, is_record)
            except InputError as error:
                yield str(path), error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        yield str(path), InputError(f"cannot read {path}: {reason}")


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    for batch in parquet.ParquetFile(path).iter_batches(_PARQUET_ROWS):
        yield from batch.to_pylist()


def _pieces(path: Path, max_bytes: int) -> Iterator[tuple[int, bytearray]]:
    """Cuts the file where a line opens a new value, so that a fault stays its own."""
    piece, first, last = bytearray(), 1, b""
    by_line = ".jsonl" in path.name.lower()
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        lines = iter(lambda: file.readline(max_bytes + 1), b"")
        for number, line in enumerate(lines, 1):
            line = line.removeprefix(codecs.BOM_UTF8)  # Each joined file may have one.
            # In JSON Lines, a line that stops short was cut off, and does not go on.
            is_line = by_line and _RECORD_LINE.match(piece)
            goes_on = last in (b"[", b",", b":") and _OPENS.match(piece) and not is_line
            is_whole = is_line and last == b"}" and first == number - 1
            if is_whole or (piece and line.startswith((b"{", b"[")) and not goes_on):
                yield first, piece
                by_line = b"\n" not in piece.strip()
                piece, first = bytearray(), number
            piece += line
            if len(piece) > max_bytes:
                raise InputError(
                    f"the value on line {first} is past the limit of {max_bytes:,} "
                    "bytes; save the file as JSON Lines"
                )
            last = line.rstrip()[-1:] or last
    yield first, piece


def _values(
    data: bytearray, path: str, line: int, is_record: Callable[[list[Any]], bool]
) -> Iterator[tuple[str, Any]]:
    try:
        text = data.decode().rstrip()
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{path}, line {line}: not UTF-8 text; save it as UTF-8"
        ) from error
    end, above = 0, line - 1
    while (start := _skip_space(text, end)) < len(text):
        line += text.count("\n", end, start)
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = above + error.lineno
            began = f" (in the value that starts on line {line})" * (at != line)
            near = " ".join(text[max(error.pos - 12, 0) : error.pos + 12].split())
            raise InputError(
                f"{path}, line {at}: not valid JSON near {near!r}: {error.msg}{began}"
            ) from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: not readable: {error}") from error
        if isinstance(value, list) and not is_record(value):
            yield from _items(text, start, len(value), path, line)
        else:
            yield f"{path}, line {line}", value
        line += text.count("\n", start, end)


def _items(
    text: str, start: int, count: int, path: str, line: int
) -> Iterator[tuple[str, Any]]:
    """Walks an array that is known to be valid, to learn the line of each item."""
    end = start
    for number in range(1, count + 1):
        previous, start = start, _skip_space(text, _skip_space(text, end) + 1)
        line += text.count("\n", previous, start)
        item, end = _DECODER.raw_decode(text, start)
        yield f"{path}, line {line}, record {number}", item


def _skip_space(text: str, start: int) -> int:
    return _SPACE.match(text, start).end()  # type: ignore[union-attr]
