"""Reads the records of a JSON, JSON Lines or Parquet file."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from credax._environment import import_extra
from credax._options import InputError

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()

T = TypeVar("T")


def read_each(
    path: str | os.PathLike[str], convert: Callable[[dict[str, Any]], T], kind: str
) -> list[T]:
    """Converts every record. An error names the place of the first bad one."""
    items = []
    for place, record in read_records(path):
        try:
            if not isinstance(record, dict):
                raise InputError(f"a record must be a JSON object, got {record!r:.40}")
            items.append(convert(record))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    if not items:
        raise InputError(f"{path} holds no {kind}")
    return items


def as_text(value: Any, name: str) -> str:
    # Spreadsheets and pandas turn an answer such as "1987" into a number.
    if type(value) not in (str, int, float) or value != value or not str(value).strip():
        raise InputError(f"'{name}' must be text, got {value!r:.40}")
    text = str(int(value) if type(value) is float and value.is_integer() else value)
    return whole_characters(text)


def whole_characters(text: str) -> str:
    """Scraped JSON can hold half an emoji, which no tokenizer accepts."""
    return text.encode(errors="replace").decode()


def read_records(path: str | os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    """Yields each record with its place, such as `dev.json, line 3`.

    Unless its name ends in `.parquet`, the file is a series of JSON values, and an
    array stands for its items. That covers one array, JSON Lines, and several such
    files joined together.
    """
    file = Path(path).expanduser()
    if file.suffix.lower() == ".parquet":
        return ((f"{path}, row {n}", row) for n, row in enumerate(_rows(file), 1))
    return _values(_read_text(file), path)


def _rows(path: Path) -> list[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    try:
        return parquet.ParquetFile(path).read().to_pylist()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _values(text: str, path: str | os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    end, line = 0, 1
    while (start := _skip_space(text, end)) < len(text):
        line += text.count("\n", end, start)
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            began = f" (in the value that starts on line {line})" * (
                error.lineno != line
            )
            near = " ".join(text[max(error.pos - 12, 0) : error.pos + 12].split())
            raise InputError(
                f"{path}, line {error.lineno}: not valid JSON near {near!r}: "
                f"{error.msg}{began}"
            ) from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: not readable: {error}") from error
        if isinstance(value, list):
            yield from _items(text, start, len(value), str(path), line)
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


def _read_text(path: Path) -> str:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not UTF-8 text; save it as UTF-8"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from error
