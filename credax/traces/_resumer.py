"""Continues logged runs of a task that converses, with a policy or a server."""

import collections
import contextlib
import dataclasses
import functools
import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from credax._core.checks import InputError
from credax._core.environment import cache_root
from credax._core.options import from_mapping
from credax.judges import ChatServer
from credax.rollout import Policy, Served, continued
from credax.tasks import Converses, Task, check_needs, name_of, turn_text
from credax.traces._episode import Episode
from credax.traces._output import fingerprint
from credax.training import (
    Checkpoints,
    Config,
    Experiment,
    Workdir,
    essentials,
    load_run,
    read_metrics,
    untrained_run,
)
from credax.trajectory import Trajectory

_CUT_CHARACTERS = (
    32  # A text that is longer by this many may be the same, before a cut.
)


class Call(NamedTuple):
    episode: Episode
    turn: int  # How many of its turns are kept.


class Resumer:
    """A `resume` function for the logs of an `env`, `tools` or `agent` task.

    It repeats the logged actions, and fails if it then sees other observations. An
    `env` record needs its `seed`. The others need `can_fork`, since the calls are
    made again, and find each record's problem by its prompt.

    Args:
        source: A work folder, or a config. It gives the task, and the policy too.
        checkpoint: Of the work folder, as for `load_run`.
        **server: To have a chat server play instead, its `url` and `model`, and any
            other options of `credax.judges.ChatServer`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Config,
        *,
        checkpoint: int | str = "last",
        **server: Any,
    ):
        config = source if isinstance(source, Config) else Workdir(source).read_config()
        self._experiment = Experiment(config)
        if not isinstance(task := self._experiment.task, Converses):
            raise InputError(
                f"credax can resume only env, tools and agent tasks, and not "
                f"{name_of(task)}; give a function of your own as resume"
            )
        check_needs("a replay", self._experiment.task, {"fork"})
        self._task = task
        self._source, self._checkpoint = source, checkpoint
        self._server = from_mapping(ChatServer, server) if server else None

    @functools.cached_property
    def identity(self) -> str:
        """A digest of the task's options and of who plays."""
        config, player = self._experiment.config, self._server and self._server._request
        if not (player or isinstance(self._source, Config)):
            folder = Workdir(self._source)
            with (
                folder.opened(cache_root(None)),
                Checkpoints(folder.checkpoints, read_only=True) as checkpoints,
            ):
                step = folder.chosen_step(self._checkpoint, checkpoints.steps)
                player = {"step": step, "metrics": read_metrics(folder.metrics, step)}
        return fingerprint([essentials(config), player])

    def close(self) -> None:
        """Closes the environments. A later call makes new ones."""
        with self._experiment.playing():
            pass

    def __call__(self, episode: Episode, turn: int) -> float:
        """The reward of one fresh run that keeps the first `turn` turns."""
        results: list[float | InputError] = []
        with contextlib.closing(self):
            self.batch([Call(episode, turn)], lambda _, x: results.append(x))
        [result] = results
        if isinstance(result, InputError):
            raise result
        return result

    def batch(
        self, calls: Sequence[Call], done: Callable[[Call, float | InputError], None]
    ) -> None:
        """Tells `done` each call's reward, or why it has none."""
        by_task, tasks = collections.defaultdict[int, dict[int, Any]](dict), {}
        for number, (episode, turn) in enumerate(calls):
            try:
                task, problem = self._task.start_of(
                    episode.record or {}, episode.prompt
                )
                actions = [self._written(episode, index) for index in range(turn)]
                tasks[id(task)] = task
                by_task[id(task)][number] = problem, actions
            except InputError as error:
                done(calls[number], error)
        for name, starts in by_task.items():
            for number, result in self._play(tasks[name], starts, calls).items():
                done(calls[number], result)

    @functools.cached_property
    def _policy(self) -> Policy:
        if not isinstance(config := self._source, Config):
            return load_run(config, checkpoint=self._checkpoint).policy
        plain = dataclasses.replace(config, method="grpo", method_options={})
        return untrained_run(plain).policy

    def _play(
        self,
        task: Task,
        starts: dict[int, tuple[int, list[list[int]]]],
        calls: Sequence[Call],
    ) -> dict[int, float | InputError]:
        server, failures = self._server, dict[int, InputError]()
        player = Served(task, server.reply, failures) if server else self._policy
        key = jax.random.key(secrets.randbits(31))  # No call may repeat an earlier one.
        try:
            played = jax.device_get(continued(key, player, task, list(starts.values())))
        except InputError as error:
            return dict.fromkeys(starts, error)
        return {
            number: failures.get(row)
            or _difference(task, played[row], *calls[number])
            or float(played.returns[row])
            for row, number in enumerate(starts)
        }

    def _written(self, episode: Episode, index: int) -> list[int]:
        turn, message = episode.turns[index], {}
        with contextlib.suppress(LookupError, TypeError):
            message = episode.record["messages"][turn.message]
        calls = isinstance(message, dict) and message.get("tool_calls")
        if turn.calls and not calls and "content" not in message:
            raise InputError(
                "a record's calls must be in 'messages', as OpenAI has them"
            )
        ids = self._task.written(message if turn.calls else {"content": turn.action})
        spec = self._experiment.task.spec
        # A reply that was cut off has been given an ending.
        if len(ids) > spec.max_action_tokens + 2 or index + 1 >= spec.max_turns:
            raise InputError(
                f"turn {index} of episode {episode.id!r} is past the task's max_turns "
                "or max_action_tokens"
            )
        return ids[: spec.max_action_tokens]


def _difference(
    task: Task, played: Trajectory, episode: Episode, kept: int
) -> InputError | None:
    logged = [episode.prompt, *(turn.observation for turn in episode.turns[:kept])]
    for turn, text in enumerate(logged, -1):
        seen, text = (
            turn_text(task, played, turn, action=False),
            text.removeprefix("user: "),
        )
        has_ended = turn >= 0 and not np.asarray(played.turn_mask)[turn]
        if has_ended or not _alike(seen, text):
            return InputError(
                f"{name_of(task)} did not repeat episode {episode.id!r}: "
                f"{'its start' if turn < 0 else f'turn {turn}'} gave {seen!r:.80}, and "
                f"the log has {text!r:.80}"
            )
    return None


def _alike(seen: str, logged: str) -> bool:
    """The policy may also be shown earlier text, or only the ends of a long one."""
    seen, logged = ("".join(text.split()) for text in (seen, logged))
    if len(logged) > len(seen) + _CUT_CHARACTERS:
        return logged.startswith(seen[: len(seen) // 3])
    return seen.endswith(logged)
