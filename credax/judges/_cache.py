"""Verdicts on disk, shared by all runs. It holds digests, and no text."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from credax._core.checks import InputError


class VerdictCache:
    """The choice and token count of each prompt, for one judge and set of options."""

    def __init__(self, database: sqlite3.Connection, identity: object):
        self._database, self._identity = database, identity

    def get(self, prompt: str) -> tuple[int, int] | None:
        query = "SELECT choice, tokens FROM verdicts WHERE digest = ?"
        return self._database.execute(query, [self._digest(prompt)]).fetchone()

    def put(self, prompt: str, choice: int, tokens: int) -> None:
        query = "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)"
        self._database.execute(query, [self._digest(prompt), choice, tokens])

    def _digest(self, prompt: str) -> bytes:
        text = json.dumps([self._identity, prompt], sort_keys=True)
        return hashlib.sha256(text.encode()).digest()


@contextlib.contextmanager
def open_cache(folder: Path, identity: object) -> Iterator[VerdictCache]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "verdicts.sqlite"
    try:
        connection = sqlite3.connect(path, timeout=60, isolation_level=None)
        with contextlib.closing(connection) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS verdicts "
                "(digest BLOB PRIMARY KEY, choice INTEGER, tokens INTEGER)"
            )
            yield VerdictCache(database, identity)
    except sqlite3.Error as error:
        raise InputError(f"cannot use {path}, a cache: {error}") from error
