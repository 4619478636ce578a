"""The options of `env`, and what follows from them alone."""

import dataclasses
import functools
from typing import Any, NamedTuple

from credax._core.checks import check_choice, check_fields, check_range
from credax._core.functions import Function, find_function
from credax._core.hashing import json_digest
from credax.tasks._env._dialogue import Chat, Lines
from credax.tasks._env._replies import Replies
from credax.tasks._env._transcripts import Transcript, read_transcripts
from credax.tasks._records import read_files
from credax.tasks._split import Split, shared
from credax.tasks._task import Spec
from credax.tasks._text import TextTask


class Sizes(NamedTuple):
    turns: int
    contexts: int  # That the environment opens; `keep_turns` opens more.
    turns_in_context: int
    reply: int  # In tokens, as is the next.
    observation: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvOptions(Split, TextTask):
    """What is known of an environment before it is played.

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
        sparse: Pays for success alone, as `info` reports it, and not the rewards.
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

    @property
    def _sizes(self) -> Sizes:
        turns = self.max_turns
        return Sizes(turns, 1, turns, self.max_action_tokens, self.observation_tokens)

    @property
    def _facts(self) -> tuple[str, ...]:
        return self.facts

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
