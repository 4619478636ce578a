"""Finds where a failed run lost its chance, by continuing it afresh from its turns."""

import collections
import concurrent.futures
import contextlib
import itertools
import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.code import code_digest
from credax._core.functions import Function, call_in_time, find_function
from credax.credit import SuccessCurve, success_curve
from credax.traces._episode import Episode
from credax.traces._options import Options
from credax.traces._output import fingerprint
from credax.traces._relays import relays
from credax.traces._resumer import Call, Resumer
from credax.traces._scorer import (
    REPLAYS_FAILED,
    Cost,
    Row,
    Scorer,
    Verdict,
    blamed,
    check_failed,
    stands_as_failed,
)
from credax.training import Progress

NO_SINGLE_STEP, UNSURE = "no single step", "not sure; more replays may tell"
_LIKELY = 0.8
ROUND = 4  # Replays of one episode that are chosen together, and run at once.
SURE = 0.99
NOTHING_BLAMED = 0.5  # From this probability of no single step on.
_MAX_FAILURES = 2 * ROUND  # In a row, of one episode.
_MAX_HUNG = 2 * _MAX_FAILURES  # So that no one episode can stop the job.


class Ledger:
    """A last line that a kill left unfinished does not count.

    Only the replays of one `agent`, where that is known, and of one `code` are read.

    Attributes:
        of_other_code: How many of its replays are left aside for their code.
    """

    def __init__(self, output: Path, code: str, agent: str):
        self.path = output.with_name(f"{output.name}.replays")
        self._agent = agent
        self._code, self._lock, self.of_other_code = code, threading.Lock(), 0
        self._rewards = collections.defaultdict[str, list[tuple[int, float]]](list)
        stored = self.path.read_bytes() if self.path.exists() else b""
        whole = stored[: stored.rfind(b"\n") + 1]
        for number, line in enumerate(whole.splitlines(), 1):
            try:
                row = json.loads(line)
                # A digest of an earlier, shorter kind cannot be checked.
                if row["code"] == code or len(row["code"]) < len(code):
                    self._rewards[row["episode"]].append((row["turn"], row["reward"]))
                else:
                    self.of_other_code += 1
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f"{self.path} has no replay on line {number}"
                ) from None
        with self.path.open("ab") as file:
            file.truncate(len(whole))

    def name(self, episode: Episode) -> str:
        """Identifies the episode, ignoring its task's name, which may change."""
        return fingerprint(
            [self._agent, episode.id, episode.system, episode.prompt, episode.turns]
        )

    def of(self, episode: Episode) -> list[tuple[int, float]]:
        """The number of turns that each replay kept, with its reward."""
        return self._rewards[self.name(episode)]

    def add(self, name: str, turn: int, reward: float) -> None:
        row = {"episode": name, "turn": turn, "reward": reward, "code": self._code}
        with self._lock, self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(row) + "\n")
            self._rewards[name].append((turn, reward))


class _Threads:
    """Gives a user's function what a `Resumer` has."""

    identity = ""

    def __init__(self, resume: Function, options: Options):
        self._resume, self._options = resume, options
        self._hung = 0  # Calls in a row.

    def batch(self, calls: Sequence[Call], done: Callable[[Call, Any], None]) -> None:
        limit = self._options.timeout

        def make(call: Call) -> bool:
            start = time.monotonic()
            try:
                result = call_in_time(limit, "timeout", self._resume, *call)
            except InputError as error:
                result = error
            done(call, result)
            return isinstance(result, InputError) and time.monotonic() - start >= limit

        with concurrent.futures.ThreadPoolExecutor(self._options.concurrency) as pool:
            for has_hung in pool.map(make, calls):
                self._hung = (self._hung + 1) * has_hung
        if self._hung >= _MAX_HUNG:
            raise InputError(
                f"{self._hung} calls of resume in a row took over {limit:g} seconds; "
                "mend what it waits for, or raise timeout. The replays so far are kept"
            )

    def close(self) -> None:
        pass


class Replay(Scorer):
    def __init__(self, options: Options, progress: Progress):
        self._options, self._progress = options, progress
        assert options.resume is not None
        resume = find_function("resume", options.resume)
        self._code = code_digest(resume)
        self._player = (
            resume if isinstance(resume, Resumer) else _Threads(resume, options)
        )
        self.agent = self._player.identity
        self._ledger: Ledger
        self._failures = collections.defaultdict[str, list[str]](list)
        self._unbroken = collections.Counter[str]()

    def cost(self, episode: Episode) -> Cost:
        check_failed(episode)
        return Cost(0, 0, [], calls=self._options.budget)

    def survey(
        self, episodes: Iterable[Episode], pending: set[int], output: Path
    ) -> None:
        """Makes all the replays, for several episodes at a time."""
        self._ledger = Ledger(output, self._code, self.agent)
        if self._ledger.of_other_code:
            self._progress.say(
                f"the code of resume has changed, so {self._ledger.of_other_code} "
                f"earlier replays do not count; they stay in {self._ledger.path}"
            )
        with contextlib.closing(self._player):
            self._replay(
                (x for n, x in enumerate(episodes) if n in pending), len(pending)
            )

    def _replay(self, waiting: Iterator[Episode], count: int) -> None:
        room, active = -(-self._options.concurrency // ROUND), list[Episode]()
        steps = self._progress.track("replays", 0, count)
        next(steps, None)
        while active := active + list(itertools.islice(waiting, room - len(active))):
            rounds = [(episode, self._next_calls(episode)) for episode in active]
            self._player.batch([x for _, calls in rounds for x in calls], self._record)
            active = [episode for episode, calls in rounds if calls]
            for _ in range(len(rounds) - len(active)):
                next(steps, None)

    def score(self, episode: Episode, longest: int) -> Verdict:
        check_failed(episode)
        curve, (won, played) = self._curve(episode), self._counts(episode)
        count, flags = len(episode.turns), []
        failures = self._failures[self._ledger.name(episode)]
        if failures and not _is_sure(curve):
            flags.append(REPLAYS_FAILED)
        if not played.any():
            return Verdict({}, {}, flags, {})
        blame = np.array(curve.blame[:count])
        for relay in sorted(relays(episode) - {0}, reverse=True):  # It caused nothing.
            blame[relay - 1 : relay + 1] = blame[relay - 1] + blame[relay], 0
        index = int(blame.argmax())
        fields: Row = {
            "target": {"kind": "failure", "text": ""},
            "blame": None,
            "no_single_step": _rounded(curve.no_single_step),
            "curve": {
                **{x: _rounded(getattr(curve, x)[: count + 1]) for x in _CURVES},
                "blame": _rounded(blame),
                "replays": played.astype(int).tolist(),
                "successes": _rounded(won),
            },
            "budget": self._options.budget,
            "code": self._code,
        }
        if curve.no_single_step < NOTHING_BLAMED:
            later = set(range(index + 1, count + 1)) - relays(episode)
            before, after = curve.chance[index], curve.chance[min(later)]
            reason = f"The chance of success fell from {before:.0%} to {after:.0%}."
            fields["blame"] = blamed(episode, index, _rounded(blame[index]), reason)
        if max(blame[index], curve.no_single_step) < _LIKELY:
            flags.append(UNSURE)
        elif not fields["blame"]:
            flags.append(NO_SINGLE_STEP)
        turns = {
            t: (float(curve.credit[t]), float(curve.stderr[t])) for t in range(count)
        }
        return Verdict(turns, {}, flags, fields)

    def accepts(self, row: Row, episode: Episode) -> bool:
        has_budget = row.get("budget", math.inf) >= self._options.budget
        is_current = row.get("code", self._code) == self._code
        return has_budget and is_current and stands_as_failed(row, episode)

    def _next_calls(self, episode: Episode) -> list[Call]:
        name, (_, played) = self._ledger.name(episode), self._counts(episode)
        left = self._options.budget - int(played.sum()) - len(self._failures[name])
        if left <= 0 or self._unbroken[name] >= _MAX_FAILURES:
            return []
        curve = self._curve(episode)
        turns = [] if _is_sure(curve) else curve.next_turns[:left].tolist()
        return [Call(episode, turn) for turn in turns]

    def _record(self, call: Call, result: object) -> None:
        name = self._ledger.name(call.episode)
        if hasattr(result, "__float__") and math.isfinite(reward := float(result)):  # type: ignore[arg-type]
            self._ledger.add(name, call.turn, reward)
            self._unbroken[name] = 0
            return
        is_error = isinstance(result, InputError)
        cause = (
            str(result) if is_error else f"resume returned {result!r:.60}, no reward"
        )
        if not any(self._failures.values()):
            self._progress.say(f"a replay failed, and does not count: {cause!r:.400}")
        self._failures[name].append(cause)
        self._unbroken[name] += 1

    def _counts(self, episode: Episode) -> tuple[np.ndarray, np.ndarray]:
        """The successes and the replays at each turn."""
        counts = np.zeros((2, len(episode.turns)))
        for turn, reward in self._ledger.of(episode):
            counts[:, turn] += _share(episode, reward), 1
        return counts[0], counts[1]

    def _curve(self, episode: Episode) -> SuccessCurve:
        count = len(episode.turns)
        size = max(8, 1 << (count - 1).bit_length())  # So that few shapes compile.
        won, played = (np.pad(x, (0, size - count)) for x in self._counts(episode))
        curve = success_curve(
            jax.random.key(self._options.seed),
            won,
            played,
            _share(episode, episode.reward or 0),
            np.arange(size) < count,
            next_replays=ROUND,
        )
        return jax.device_get(curve)


_CURVES = ("chance", "low", "high")


def _share(episode: Episode, reward: float) -> float:
    """Returns the reward as a share of a full one."""
    if episode.max_reward is None and reward > 1:
        raise InputError(
            f"a replay of episode {episode.id!r} earned {reward:g}; give the reward "
            "of a success as --max_reward=NUMBER. The replays so far are kept"
        )
    full = 1 if episode.max_reward is None else episode.max_reward
    return min(max(reward / full, 0), 1) if full > 0 else float(reward >= full)


def _is_sure(curve: SuccessCurve) -> bool:
    return bool(max(curve.blame.max(), curve.no_single_step) >= SURE)


def _rounded(values: ArrayLike) -> Any:
    return np.round(np.asarray(values, float), 4).tolist()
