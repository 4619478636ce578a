"""The task that plays a user's environment."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.functions import Function, call_function, find_function
from credax._core.hashing import json_digest
from credax._core.text import without_middle
from credax.tasks._env._dialogue import Chat, Ids, Lines
from credax.tasks._env._episode import Episode
from credax.tasks._env._live import Outcome
from credax.tasks._env._replies import Replies
from credax.tasks._env._sessions import Session, Sessions
from credax.tasks._env._transcripts import Playback, Transcript, read_transcripts
from credax.tasks._records import read_files, whole_characters
from credax.tasks._split import Split, shared
from credax.tasks._task import Spec, Step
from credax.tasks._text import CHARACTERS_PER_TOKEN, TextTask
from credax.trajectory import Tokens, Trajectory

_SEEDS = 2**30
_HINT_TOKENS = 256


class Sizes(NamedTuple):
    turns: int
    contexts: int  # That the environment opens; `keep_turns` opens more.
    turns_in_context: int
    reply: int  # In tokens, as is the next.
    observation: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Env(Split, TextTask):
    """Any environment with `reset(seed=...)` and `step(text)`, as in Gymnasium.

    Success is `info["success"]`, `"is_success"` or `"won"`, or else the return. GiGPO
    takes `info["state"]` for the state, or else the observation. Success is also
    reported for each `info["task_type"]` that `reset` gives. Forks start from the
    environment's own `copy()`, `clone()` or `__deepcopy__`, if it has one.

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
        sparse: Pays for success alone, in place of the environment's rewards.
        facts: Numbers in `info` that are logged, and that the exact judge can read.
        expert: For the warm start, `expert(env, observation, info)` gives an action. By
            default it is the environment's own `expert_action()`.
        demonstration_files: Records with `messages`, in which the user is the
            environment; imitated in place of an expert.
        reuse: Whether an environment is reset for another episode, instead of closed.
            A costly one may set its own attribute `reusable`.
        copies: False ignores the environment's own way to copy itself.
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
    sparse: bool = False
    facts: tuple[str, ...] = ()
    expert: str | Function | None = None
    demonstration_files: tuple[str, ...] = ()
    reuse: bool = False
    copies: bool = True
    timeout: float = 120.0
    concurrency: int = 32

    def __post_init__(self) -> None:
        check_fields(self, max_turns=1, max_action_tokens=1, observation_tokens=8)
        check_fields(self, keep_turns=0, max_admissible=1, concurrency=1)
        check_range("eval_seeds", self.eval_seeds, 1, 2**20)
        check_range("train_seeds", self.train_seeds, 0, 2**20)
        check_range("timeout", self.timeout, 0, strict=True)
        check_choice("protocol", self.protocol, ("chat", "lines"))
        _ = self.user_functions, self._transcripts, self._replies, self.spec

    @functools.cached_property
    def spec(self) -> Spec:
        (prompt, seen), sizes = self._widths, self._sizes
        shown = min(self.keep_turns or sizes.turns, sizes.turns_in_context - 1)
        room = prompt + shown * (sizes.reply + seen) + sizes.reply
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=sizes.turns,
            max_action_tokens=sizes.reply,
            max_length=min(room, getattr(self.tokenizer, "max_positions", room)),
            roles=(0,) * (sizes.turns if self.keep_turns else sizes.contexts),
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
        offers = {
            "demonstrate": own or self.expert or self._transcripts,
            "hint": not self.keep_turns,
        }
        return frozenset(name for name, is_offered in offers.items() if is_offered)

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
        episode, ids = self._episodes[int(state)], []
        if not episode.session.is_over:
            live = self._sessions.live(episode.session)
            if self.expert:
                expert = find_function("expert", self.expert)
                call = functools.partial(expert, live.env, *episode.latest[:2])
            else:
                call = live.env.expert_action
            ids = self._replies.tokens(live.run(lambda: call_function(call)))
        return Tokens.of(ids, self._sizes.reply)

    def hint(self, state: Any, guide: Trajectory) -> Tokens:
        """The guide's actions, without its reasoning, before the first observation."""
        episode, replies = (
            self._episodes[int(state)],
            guide.actions(self._sizes.reply)[0],
        )
        written = (Tokens(*reply).tolist() for reply in zip(*replies, strict=True))
        actions = "; ".join(self._action(episode, ids)[0] for ids in written if ids)
        advice = self.encode(f"These actions have solved this task: {actions}")
        shown = [*advice[:_HINT_TOKENS], *self.encode("\n\n")]
        prompt = self._dialogue.opening(shown + self._seen(episode.latest)[0])
        return Tokens.of(prompt, self._widths[0] + _HINT_TOKENS + 2)

    def kind(self, problem: int) -> str:
        return self._types.get(problem, "")

    def origin(self, episode: Trajectory) -> dict[str, Any]:
        return {"seed": self._seed(episode.reset_key, episode.problem)}

    def start_of(self, record: Mapping[str, Any], prompt: str) -> tuple[Self, int]:
        if type(seed := record.get("seed")) is not int or not 0 <= seed < 2**31:
            raise InputError(
                f"a record needs the 'seed' of its reset, got {seed!r:.40}"
            )
        return self.held_out if seed < self.eval_seeds else self._by_seed, seed

    def conversation(self, state: Any) -> dict[str, Any]:
        messages = self._episodes[int(state)].messages(self.keep_turns)
        system = [{"role": "system", "content": self.system_prompt}]
        return {"messages": system * bool(self.system_prompt) + messages}

    def written(self, message: Mapping[str, Any]) -> Ids:
        return self._dialogue.action(str(message.get("content") or "").strip())

    def check_connection(self) -> None:
        for task in (self, self.held_out):
            task.reset(jax.random.key(0), jax.numpy.int32(0))
            task._sessions.finish()

    def close_environments(self) -> None:
        """Closes every environment. Playing again makes new ones."""
        with contextlib.ExitStack() as each:
            for task in (self, self.held_out, self.for_warm_start, self._by_seed):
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
        new = [Episode(Session(self._seed(*x), [_bytes(x[0])])) for x in calls]
        self._episodes.extend(new)
        self._sessions.begin([episode.session for episode in new])
        steps = []
        for number, episode in enumerate(new, first):
            if self._training and (kind := episode.latest.info.get("task_type")):
                self._types[episode.session.seed] = str(kind)
            prompt = self._opened(episode, self._seen(episode.latest)[0])
            steps.append(self._shown(number, prompt, self._widths[0]))
        return steps

    def _step_all(self, calls: list[Any]) -> list[Step]:
        moves = [(int(state), action.tolist()) for _, state, action in calls]
        malformed = {}  # Of the episodes that act.
        for (number, ids), (key, *_) in zip(moves, calls, strict=True):
            if (episode := self._episodes[number]).takes(ids):
                action, malformed[number] = self._action(episode, ids)
                episode.session.actions.append(action)
                episode.session.keys.append(_bytes(key))
        self._sessions.advance([self._episodes[n].session for n in malformed])
        steps = [
            self._after(n, ids * (n in malformed), malformed.get(n, False))
            for n, ids in moves
        ]
        over = (
            self._episodes[number].session
            for (number, _), step in zip(moves, steps, strict=True)
            if step.done or self._episodes[number].turn >= self._sizes.turns
        )
        self._sessions.finish(list(over))
        return steps

    def _after(self, number: int, ids: Ids, malformed: bool) -> Step:
        episode, sizes = self._episodes[number], self._sizes
        now, episode.turn = episode.latest, episode.turn + 1
        done = now.terminated or now.truncated
        goes_on = not done and episode.turn < sizes.turns
        seen, cut = self._seen(now)
        if ids and goes_on and sizes.contexts > 1 and now.info.get("new_context"):
            heard = self._opened(episode, seen)
            episode.context += 1
        else:
            heard = self._dialogue.following(ids, seen) if ids and goes_on else []
            episode.parts.append(ids + heard)
        width = max(self._widths)
        if self.keep_turns:
            heard = episode.window(self.keep_turns) * goes_on
            episode.context = min(episode.turn, sizes.turns - 1)
            width = self.spec.max_length
        info = episode.report(bool(ids), self._facts)
        return dataclasses.replace(
            self._shown(number, heard, width, goes_on),
            reward=info["success"] if self.sparse else bool(ids) * now.reward,
            done=done,
            info=info | {"malformed": malformed, "cut": cut and goes_on},
        )

    def _opened(self, episode: Episode, seen: Ids) -> Ids:
        episode.parts = [prompt := self._dialogue.opening(seen)]
        if len(prompt) >= self.spec.max_length:
            raise InputError(
                f"the first observation has {len(prompt)} tokens, which fill the "
                "model's context; lower task_options.observation_tokens"
            )
        return prompt

    def _shown(self, number: int, ids: Ids, width: int, goes_on: bool = True) -> Step:
        episode, replies = self._episodes[number], self._replies
        if self.admissible:
            episode.choices = replies.choices(episode.latest.info) if goes_on else {}
        return Step(
            state=np.int32(number),
            observation=self._into(episode.context, ids, width),
            context=episode.context,
            legal=replies.table(episode.choices) if self.admissible else None,
        )

    def _action(self, episode: Episode, ids: Ids) -> tuple[str, bool]:
        if (chosen := episode.choices.get(tuple(ids))) is not None:
            return chosen, False
        reply = self.decode([token for token in ids if token not in self._end_ids])
        return self._replies.action(reply, verbatim="verbatim" in episode.latest.info)

    def _seen(self, outcome: Outcome) -> tuple[Ids, bool]:
        most = self._sizes.observation
        text = without_middle(outcome.text, 2 * CHARACTERS_PER_TOKEN * most)
        ids = self.encode(whole_characters(text))
        return without_middle(ids, most), len(ids) > most

    def _seed(self, key: jax.Array, problem: jax.Array) -> int:
        if self._training:
            return int(problem)
        drawn = int(np.asarray(jax.random.key_data(key))[-1]) >> 2
        return self.eval_seeds + (int(problem) if self.train_seeds else drawn)

    def _without_template(
        self, text: str, episode: Trajectory, turn: int, action: bool
    ) -> str:
        for ids in self._dialogue.frames:
            text = text.removeprefix(frame := self.decode(ids)).removesuffix(frame)
        return text.strip()

    def _maker(self, seeds: range) -> Function:
        """Of environments that will be given those seeds."""
        options = self.make_options | (self.eval_options if self._training else {})
        return functools.partial(find_function("make", self.make), **options)

    @property
    def _sizes(self) -> Sizes:
        turns = self.max_turns
        return Sizes(turns, 1, turns, self.max_action_tokens, self.observation_tokens)

    @property
    def _facts(self) -> tuple[str, ...]:
        return self.facts

    @functools.cached_property
    def _episodes(self) -> list[Episode]:
        """Those of the batch. An episode's state is its place here."""
        return []

    @functools.cached_property
    def _by_seed(self) -> Self:
        """The training environment, with a problem's number for its seed."""
        return dataclasses.replace(
            self, eval_options={}, _training=self._training or self
        )

    @functools.cached_property
    def _types(self) -> dict[int, str]:
        return {}

    @functools.cached_property
    def _sessions(self) -> Sessions:
        held = self.eval_seeds
        trained = range(held, held + (self.train_seeds or _SEEDS))
        is_held_out = self._training and self is self._training.held_out
        make = self._maker(range(held) if is_held_out else trained)
        return Sessions(make, self.reuse, self.copies, self.timeout, self.concurrency)

    @shared
    def _replies(self) -> Replies:
        limits = self._sizes.reply, self.max_admissible
        return Replies(self._dialogue, self.action_pattern, *limits)

    @shared
    def _dialogue(self) -> Chat | Lines:
        is_chat = self.protocol == "chat" and self.tokenizer.chat_template
        return (Chat if is_chat else Lines)(self.tokenizer, self.system_prompt)

    @shared
    def _widths(self) -> tuple[int, int]:
        """Of the prompt, and of what follows an action that was cut off."""
        seen = [0] * self._sizes.observation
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
        return {
            "demonstrate": "set task_options.expert or demonstration_files",
            "hint": "set task_options.keep_turns=0",
        }


def _bytes(key: jax.Array) -> bytes:
    return np.asarray(jax.random.key_data(key)).tobytes()
