"""What judges that ask a language model share: caching, fallbacks and giving up."""

import abc
import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import sqlite3
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_fields
from credax._core.environment import cache_root
from credax._core.options import Free
from credax.judges._judge import Criterion, Judge, Verdicts
from credax.judges._prompts import turn_prompts
from credax.tasks import Task, check_needs, name_of
from credax.trajectory import Trajectory

FAILURES = ("refused", "timed_out", "malformed", "errors")


class VerdictCache:
    """Each prompt's choice and token count, on disk. It holds digests, and no text."""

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


def describe_failures(metrics: Mapping[str, Any]) -> str:
    """A line about the `judge/*` among some metrics; empty if no call failed."""
    if not (failed := metrics.get("judge/failed")):
        return ""
    causes = (f"{name} {x}" for name in FAILURES if (x := metrics.get(f"judge/{name}")))
    return f"{failed} of the judge's verdicts are the fallback ({', '.join(causes)})"


class Reply(NamedTuple):
    """An option's index; or one of `FAILURES`, with a line about it."""

    choice: int = 0
    tokens: int = 0
    failure: str = ""
    detail: str = ""
    model: str = ""  # As a server names it.
    # The cache holds neither of these.
    probability: float = 1.0  # Of the choice: its likelihood, or as a server states it.
    reason: str = ""


def counted(replies: list[Reply]) -> dict[str, int]:
    counts = {name: sum(r.failure == name for r in replies) for name in FAILURES}
    return {"asked": len(replies), "failed": sum(counts.values())} | counts


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelJudge(Judge):
    model: str
    max_failures: Free[int] = 16
    cache_dir: Free[str] = ""

    def __post_init__(self) -> None:
        check_fields(self, max_failures=1)

    @property
    @abc.abstractmethod
    def _identity(self) -> object:
        """All that decides a reply, but for the prompt and its options."""

    @abc.abstractmethod
    def _ask(
        self, prompts: list[str], options: tuple[str, ...]
    ) -> Generator[Reply, None, None]:
        """A reply to each prompt, in order. Closing it drops those not yet asked."""

    def check(self, task: Task, criterion: Criterion) -> None:
        name = type(self).__name__
        if task.jittable:
            raise InputError(
                f"{name} reads text, but {name_of(task)} is a token task; use the "
                "exact judge"
            )
        if criterion.shows_answer:
            check_needs(name, task, {"gold"})

    def decide(
        self,
        key: jax.Array,
        task: Task,
        trajectory: Trajectory,
        criterion: Criterion,
        where: jax.Array,
    ) -> Verdicts:
        self.check(task, criterion)
        asked = np.asarray(where)
        prompts = turn_prompts(task, trajectory, criterion, asked)
        by_prompt = self._replies(list(dict.fromkeys(prompts)), criterion.options)
        replies = [by_prompt[prompt] for prompt in prompts]

        choice, failed = np.zeros(asked.shape, np.int32), np.zeros_like(asked)
        choice[asked] = [reply.choice for reply in replies]
        failed[asked] = [bool(reply.failure) for reply in replies]
        choice[failed] = criterion.options.index(criterion.fallback)
        return Verdicts(
            choice=jnp.asarray(choice),
            failed=jnp.asarray(failed),
            # Cached replies count too, so that a resumed run logs the same figures.
            tokens=sum(reply.tokens for reply in by_prompt.values()),
            counts=counted(replies),
        )

    def _replies(
        self, prompts: list[str], options: tuple[str, ...]
    ) -> dict[str, Reply]:
        with open_cache(cache_root(self.cache_dir), [self._identity, options]) as cache:
            replies = {p: Reply(*row) for p in prompts if (row := cache.get(p))}
            new = [prompt for prompt in prompts if prompt not in replies]
            with contextlib.closing(self._ask(new, options)) as answers:
                for prompt, reply in zip(new, answers, strict=False):
                    replies[prompt] = reply
                    if not reply.failure:
                        cache.put(prompt, reply.choice, reply.tokens)
                    self._watch(reply)
        return replies

    def _watch(self, reply: Reply) -> None:
        self._recent.append(bool(reply.failure))
        if (failures := sum(self._recent)) >= self.max_failures:
            calls = len(self._recent)
            self._recent.clear()
            raise InputError(
                f"the judge failed {failures} of its last {calls} calls, lately "
                f"because {reply.detail}"
            )

    @functools.cached_property
    def _recent(self) -> collections.deque[bool]:
        return collections.deque(maxlen=2 * self.max_failures)
