"""The task that plays a user's environment."""

import contextlib
import dataclasses
import functools
import re
import zlib
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.functions import Function, call_function, find_function
from credax._core.hashing import json_digest
from credax.tasks._env._dialogue import Chat, Ids, Lines
from credax.tasks._env._live import Outcome
from credax.tasks._env._sessions import Session, Sessions
from credax.tasks._env._transcripts import Playback, Transcript, read_transcripts
from credax.tasks._records import read_files, whole_characters
from credax.tasks._split import Split, shared
from credax.tasks._task import Spec, Step
from credax.tasks._text import CHARACTERS_PER_TOKEN, TextTask
from credax.trajectory import Tokens

_ADMISSIBLE = (
    "admissible_actions",
    "admissible_commands",
    "valid_actions",
    "validActions",
)
_SUCCESS = ("success", "is_success", "won")


@dataclasses.dataclass
class _Episode:
    session: Session
    parts: list[Ids] = dataclasses.field(
        default_factory=list
    )  # The prompt, then turns.
    choices: dict[tuple[int, ...], str] = dataclasses.field(default_factory=dict)
    turn: int = 0
    success: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Env(Split, TextTask):
    """Any environment with `reset(seed=...)` and `step(text)`, as in Gymnasium.

    Success is `info["success"]`, `"is_success"` or `"won"`, or else the return. GiGPO
    takes `info["state"]` for the state, or else the observation.

    Attributes:
        make: Returns one environment: a class, a function, or its `module:name`.
        make_options: Keyword arguments for `make`.
        eval_options: Those that differ in evaluation, such as a split's name.
        eval_seeds: The seeds from 0 up to this are held out.
        train_seeds: Trains on the next so many seeds; 0 draws any others.
        max_turns: An episode is truncated after so many.
        max_action_tokens: The longest reply, with any thinking.
        observation_tokens: A longer observation loses its middle, and counts as `cut`.
        protocol: `chat` uses the model's template, if it has one. With `lines`, a reply
            is one line after `>`.
        system_prompt: Precedes the first observation.
        action_pattern: A regular expression whose last match's first group is the
            action. Without a match, it is the reply less any `<think>` part.
        keep_turns: Shows only the first observation and the last so many turns; 0 shows
            all. Each turn then has a context of its own.
        admissible: Limits sampling and the loss to `info["admissible_actions"]`, or
            `"admissible_commands"`, `"valid_actions"` or `"validActions"`.
        max_admissible: The most actions that such a list may have.
        facts: Numbers in `info` that are logged, and that the exact judge can read.
        expert: For the warm start, `expert(env, observation, info)` gives an action. By
            default it is the environment's own `expert_action()`.
        demonstration_files: Records with `messages`, in which the user is the
            environment; imitated in place of an expert.
        reuse: Whether an environment is reset for another episode, instead of closed.
            A costly one may set its own attribute `reusable`.
        timeout: Of one call, in seconds.
        concurrency: How many calls run at once.
    """

    make: str | Function
    make_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    eval_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    eval_seeds: int = 128
    train_seeds: int = 0
    max_turns: int = 10
    max_action_tokens: int = 64
    observation_tokens: int = 512
    protocol: str = "chat"
    system_prompt: str = ""
    action_pattern: str = ""
    keep_turns: int = 0
    admissible: bool = False
    max_admissible: int = 128
    facts: tuple[str, ...] = ()
    expert: str | Function | None = None
    demonstration_files: tuple[str, ...] = ()
    reuse: bool = False
    timeout: float = 120.0
    concurrency: int = 32

    def __post_init__(self) -> None:
        check_fields(self, max_turns=1, max_action_tokens=1, observation_tokens=8)
        check_fields(self, keep_turns=0, max_admissible=1, concurrency=1)
        check_range("eval_seeds", self.eval_seeds, 1, 2**20)
        check_range("train_seeds", self.train_seeds, 0, 2**20)
        check_range("timeout", self.timeout, 0, strict=True)
        check_choice("protocol", self.protocol, ("chat", "lines"))
        try:
            if self.action_pattern and not re.compile(self.action_pattern).groups:
                raise InputError("action_pattern needs a group, as in Action: (.*)")
        except re.error as error:
            raise InputError(
                f"action_pattern is no regular expression: {error}"
            ) from error
        _ = self.user_functions, self._transcripts, self.spec

    @functools.cached_property
    def spec(self) -> Spec:
        prompt, seen = self._widths
        shown = min(self.keep_turns or self.max_turns, self.max_turns - 1)
        room = prompt + shown * (self.max_action_tokens + seen) + self.max_action_tokens
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=self.max_turns,
            max_action_tokens=self.max_action_tokens,
            max_length=min(room, getattr(self.tokenizer, "max_positions", room)),
            roles=(0,) * (self.max_turns if self.keep_turns else 1),
            num_problems=self.eval_seeds
            if self._training
            else self.train_seeds or None,
            stop=self._dialogue.stop,
        )

    @functools.cached_property
    def for_warm_start(self) -> Self:
        if not self._transcripts:
            return self
        return dataclasses.replace(
            self,
            make=functools.partial(Playback, self._transcripts),
            make_options={},
            train_seeds=len(self._transcripts),
            admissible=False,
            facts=(),
            expert=None,
            demonstration_files=(),
        )

    @property
    def provides(self) -> frozenset[str]:
        make = find_function("make", self.make)
        own = hasattr(getattr(make, "func", make), "expert_action")
        return frozenset(
            {"demonstrate"} if own or self.expert or self._transcripts else ()
        )

    @property
    def fingerprint(self) -> str:
        return json_digest(self._transcripts)

    @property
    def user_functions(self) -> dict[str, Function]:
        given = {"make": self.make, "expert": self.expert}
        return {f"task_options.{k}": find_function(k, x) for k, x in given.items() if x}

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        return self._reset_all([(key, problem)])[0]

    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        return self._step_all([(key, state, action)])[0]

    def demonstrate(self, key: jax.Array, state: Any) -> Tokens:
        session, ids = self._episodes[int(state)].session, []
        if live := session.live:
            if self.expert:
                text, info, *_ = session.outcomes[-1]
                call = find_function("expert", self.expert), live.env, text, info
            else:
                call = (live.env.expert_action,)  # type: ignore[assignment]
            ids = self._fitting(live.run(lambda: call_function(*call)))
        return Tokens.of(ids, self.max_action_tokens)

    def check_connection(self) -> None:
        for task in (self, self.held_out):
            task.reset(jax.random.key(0), jax.numpy.int32(0))
            task._sessions.finish()

    def close_environments(self) -> None:
        """Closes every environment. Playing again makes new ones."""
        with contextlib.ExitStack() as each:
            for task in (self, self.held_out, self.for_warm_start):
                each.callback(task._sessions.close)

    def _map(self, function: Callable[..., Any], calls: list[Any]) -> list[Any]:
        if function == self.reset:  # A new batch: what is left of the last is over.
            self._sessions.finish()
            self._episodes.clear()
            return self._reset_all(calls)
        return (
            self._step_all(calls)
            if function == self.step
            else super()._map(function, calls)
        )

    def _reset_all(self, calls: list[Any]) -> list[Step]:
        first = len(self._episodes)
        self._episodes.extend(_Episode(Session(self._seed(*call))) for call in calls)
        self._sessions.advance([episode.session for episode in self._episodes[first:]])
        steps = []
        for number, episode in enumerate(self._episodes[first:], first):
            prompt = self._dialogue.opening(self._seen(episode.session.outcomes[0])[0])
            if len(prompt) >= self.spec.max_length:
                raise InputError(
                    f"the first observation has {len(prompt)} tokens, which fill the "
                    "model's context; lower task_options.observation_tokens"
                )
            episode.parts.append(prompt)
            steps.append(self._shown(number, prompt, self._widths[0]))
        return steps

    def _step_all(self, calls: list[Any]) -> list[Step]:
        moves = [(int(state), action.tolist()) for _, state, action in calls]
        acting, malformed = {}, {}
        for number, ids in moves:
            episode = self._episodes[number]
            # A full context can cut a listed action off. A silenced one is empty.
            begun = (x[: len(ids)] == tuple(ids) != x for x in episode.choices)
            if ids and episode.session.live and not any(begun):
                action, malformed[number] = self._action(episode, ids)
                episode.session.actions.append(action)
                acting[number] = episode.session
        self._sessions.advance(list(acting.values()))
        steps = [
            self._after(number, ids * (number in acting), malformed.get(number, False))
            for number, ids in moves
        ]
        over = (
            self._episodes[number].session
            for (number, _), step in zip(moves, steps, strict=True)
            if step.done or self._episodes[number].turn >= self.max_turns
        )
        self._sessions.finish(list(over))
        return steps

    def _after(self, number: int, ids: Ids, malformed: bool) -> Step:
        episode = self._episodes[number]
        outcomes, episode.turn = episode.session.outcomes, episode.turn + 1
        now, before = outcomes[-1], outcomes[-2 if ids else -1]
        done = now.terminated or now.truncated
        goes_on = not done and episode.turn < self.max_turns
        seen, cut = self._seen(now)
        heard = self._dialogue.following(ids, seen) if ids and goes_on else []
        episode.parts.append(ids + heard)
        if self.keep_turns and goes_on:
            prompt, *turns = episode.parts
            heard = prompt + [x for turn in turns[-self.keep_turns :] for x in turn]
        said = (now.info[name] for name in _SUCCESS if name in now.info)
        success = float(next(said, sum(x.reward for x in outcomes)))
        gained, episode.success = success - episode.success, success
        info = {name: bool(ids) * _fact(now, name) for name in self.facts} | {
            "success": gained,
            "malformed": malformed,
            "cut": cut and goes_on,
            "state_id": _digest(before.info.get("state", before.text)),
            "replay_digest": _digest((before.text, now.text, now.reward)),
        }
        width = self.spec.max_length if self.keep_turns else self._widths[1]
        step = self._shown(number, heard, width, goes_on)
        return dataclasses.replace(
            step, reward=bool(ids) * now.reward, done=done, info=info
        )

    def _shown(self, number: int, ids: Ids, width: int, goes_on: bool = True) -> Step:
        episode = self._episodes[number]
        context = min(episode.turn, len(self.spec.roles) - 1)
        return Step(
            state=np.int32(number),
            observation=self._into(context, ids, width),
            context=context,
            legal=self._legal(episode, goes_on) if self.admissible else None,
        )

    def _legal(self, episode: _Episode, goes_on: bool) -> np.ndarray:
        table = np.full((self.max_admissible, self.max_action_tokens), -1, np.int32)
        if not goes_on:
            return table
        info = episode.session.outcomes[-1].info
        actions = list(next((info[name] for name in _ADMISSIBLE if name in info), ()))
        if not 0 < len(actions) <= self.max_admissible:
            raise InputError(
                f"info['admissible_actions'] must list 1 to max_admissible "
                f"({self.max_admissible}) actions, but has {len(actions)}"
            )
        episode.choices = {tuple(self._fitting(action)): action for action in actions}
        for row, ids in zip(table, episode.choices, strict=False):
            row[: len(ids)] = ids
        return table

    def _fitting(self, action: Any) -> Ids:
        if not isinstance(action, str):
            raise InputError(f"an action must be text, got {action!r:.80}")
        if len(ids := self._dialogue.action(action)) > self.max_action_tokens:
            raise InputError(
                f"the action {action!r:.80} has {len(ids)} tokens; raise "
                f"task_options.max_action_tokens from {self.max_action_tokens}"
            )
        return ids

    def _action(self, episode: _Episode, ids: Ids) -> tuple[str, bool]:
        """What the environment is told, and whether the pattern failed to match."""
        if (chosen := episode.choices.get(tuple(ids))) is not None:
            return chosen, False
        reply = self.decode([token for token in ids if token not in self._end_ids])
        reply = reply.rpartition("</think>")[2].strip()
        if not self.action_pattern:
            return reply, False
        found = [match[1] or "" for match in re.finditer(self.action_pattern, reply)]
        return (found[-1].strip(), False) if found else (reply, True)

    def _seen(self, outcome: Outcome) -> tuple[Ids, bool]:
        most, text = self.observation_tokens, outcome.text
        if len(text) > 2 * (half := CHARACTERS_PER_TOKEN * most):
            text = text[:half] + text[-half:]
        ids = self.encode(whole_characters(text))
        if len(ids) <= most:
            return ids, False
        return ids[: most - most // 2] + ids[-(most // 2) :], True

    def _seed(self, key: jax.Array, problem: jax.Array) -> int:
        if self._training:
            return int(problem)
        drawn = int(np.asarray(jax.random.key_data(key))[-1]) >> 2
        return self.eval_seeds + (int(problem) if self.train_seeds else drawn)

    @functools.cached_property
    def _episodes(self) -> list[_Episode]:
        """Those of the batch. An episode's state is its place here."""
        return []

    @functools.cached_property
    def _sessions(self) -> Sessions:
        options = self.make_options | (self.eval_options if self._training else {})
        make = functools.partial(find_function("make", self.make), **options)
        return Sessions(make, self.reuse, self.timeout, self.concurrency)

    @shared
    def _dialogue(self) -> Chat | Lines:
        is_chat = self.protocol == "chat" and self.tokenizer.chat_template
        return (Chat if is_chat else Lines)(self.tokenizer, self.system_prompt)

    @shared
    def _widths(self) -> tuple[int, int]:
        """Of the prompt, and of what follows an action that was cut off."""
        seen = [0] * self.observation_tokens
        cut_off = self.encode("a")
        return len(self._dialogue.opening(seen)), len(
            self._dialogue.following(cut_off, seen)
        )

    @shared
    def _transcripts(self) -> list[Transcript]:
        files = self.demonstration_files
        return (
            read_files("demonstration_files", files, read_transcripts) if files else []
        )

    @property
    def _remedies(self) -> dict[str, str]:
        return {"demonstrate": "set task_options.expert or demonstration_files"}


def _digest(value: Any) -> np.ndarray:
    """With an axis, since a scalar would be logged."""
    return np.array([zlib.crc32(ascii(value).encode()) >> 1], np.int32)


def _fact(outcome: Outcome, name: str) -> float:
    if not hasattr(value := outcome.info.get(name, 0), "__float__"):
        raise InputError(f"the fact {name} must be a number, got {value!r:.40}")
    return float(value)
