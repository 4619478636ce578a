"""The options of `env`, and what follows from them alone."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.functions import Function, find_function
from credax._core.hashing import json_digest
from credax._core.options import Free
from credax.data import read_files
from credax.tasks._chat._format import Chat
from credax.tasks._chat._messages import said
from credax.tasks._env._transcripts import Transcript, read_transcripts
from credax.tasks._held_out import Split, shared
from credax.tasks._program import Program
from credax.tasks._task import Spec


class Sizes(NamedTuple):
    turns: int
    contexts: int  # That the environment opens.
    turns_in_context: int
    reply: int  # In tokens, as is the next.
    observation: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvOptions(Split, Program):
    """What is known of an environment before it is played.

    Attributes:
        make: Returns one environment: a class, a function, or its `module:name`.
        make_options: Keyword arguments for `make`.
        eval_options: Those that differ in evaluation, such as a split's name.
        eval_seeds: The seeds from 0 up to this are held out.
        train_seeds: Trains on the next this many seeds; 0 draws any others.
        max_turns: An episode is truncated after this many.
        max_action_tokens: The longest reply, with any thinking.
        observation_tokens: A longer observation loses its middle, and counts as `cut`.
        protocol: `chat` uses the model's template, if it has one. With `lines`, a reply
            is one line after `>`.
        system_prompt: Precedes the first observation.
        action_pattern: A regular expression whose last match's first group is the
            action. Without a match, it is the reply. A `<think>` part never counts.
        history: False shows only the current observation, after any system prompt.
        keep_turns: Shows only the first observation and the last this many turns; 0
            shows all.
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
        retries: How often an episode starts again, if a call raises or times out.
        concurrency: How many calls run at once. An environment's class may lower it
            with an attribute of that name.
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
    history: bool = True
    keep_turns: int = 0
    admissible: bool = False
    max_admissible: Free[int] = 4096
    sparse: bool = False
    facts: tuple[str, ...] = ()
    expert: str | Function | None = None
    demonstration_files: tuple[str, ...] = ()
    reuse: bool = False
    copies: bool = True
    timeout: Free[float] = 120.0
    retries: Free[int] = 3
    concurrency: Free[int] = 256

    def __post_init__(self) -> None:
        check_fields(self, max_turns=1, max_action_tokens=1, observation_tokens=8)
        check_fields(self, keep_turns=0, max_admissible=1, concurrency=1, retries=0)
        check_range("eval_seeds", self.eval_seeds, 1, 2**20)
        check_range("train_seeds", self.train_seeds, 0, 2**20)
        check_range("timeout", self.timeout, 0, strict=True)
        check_choice("protocol", self.protocol, ("chat", "lines"))
        if self.keep_turns and not self.history:
            raise InputError("give keep_turns or history=false, not both")
        try:
            groups = re.compile(self.action_pattern).groups
        except re.error as error:
            raise InputError(
                f"action_pattern is no regular expression: {error}"
            ) from error
        if self.action_pattern and not groups:
            raise InputError("action_pattern needs a group, as in Action: (.*)")
        _ = self.user_functions, self._transcripts, self.spec

    @functools.cached_property
    def spec(self) -> Spec:
        sizes, chat = self._sizes, self._format
        turn = [said("assistant", "a"), said("user", "a")]
        first, second = (
            len(chat.encode(chat.render([*self._system, turn[1], *turn * n])))
            for n in (0, 1)
        )
        shown = min(self.keep_turns or sizes.turns, sizes.turns_in_context - 1)
        room = first + shown * self.history * (second - first)
        room += (shown * self.history + 1) * (sizes.observation + sizes.reply)
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=sizes.turns,
            max_action_tokens=sizes.reply,
            max_length=min(room, self._room),
            contexts=sizes.contexts if self._appends else sizes.turns,
            num_problems=self.eval_seeds
            if self._training
            else self.train_seeds or None,
            stop=chat.stop_rule(),
        )

    @property
    def provides(self) -> frozenset[str]:
        make = find_function("make", self.make)
        own = hasattr(getattr(make, "func", make), "expert_action")
        offers = {
            "demonstrate": own or self.expert or self._transcripts,
            "hint": self._appends or not self.history,
            "memoryless": not self.history,
            "lookahead": self.admissible,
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
    def _retries(self) -> int:
        return self.retries

    @property
    def _has_own_pace(self) -> bool:
        return True

    @property
    def _system(self) -> list[dict[str, Any]]:
        return [said("system", self.system_prompt)] * bool(self.system_prompt)

    @property
    def _facts(self) -> tuple[str, ...]:
        return self.facts

    @shared
    def _format(self) -> Chat:  # type: ignore[override]
        lines = self.protocol == "lines" or not self.tokenizer.chat_template
        return Chat(self.tokenizer, self.template_options, lines=lines)

    @shared
    def _appends(self) -> bool:
        """Whether a turn continues the context of the one before."""
        shows_all = self.history and not self.keep_turns
        return shows_all and not self._format.rewrites(self.system_prompt)

    @shared
    def _transcripts(self) -> list[Transcript]:
        files = self.demonstration_files
        return (
            read_files("demonstration_files", files, read_transcripts) if files else []
        )

    @property
    def _remedies(self) -> dict[str, str]:
        return {
            "lookahead": "set task_options.admissible",
            "demonstrate": "set task_options.expert or demonstration_files",
            "hint": "each context must extend the last, or history be false: see "
            "keep_turns and template_options",
        }
