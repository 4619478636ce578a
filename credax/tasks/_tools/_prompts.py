"""What `tools` and `agent` share: a user's files of prompts, and a chat with calls."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

from credax._core.checks import InputError, check_fields, check_range
from credax._core.functions import Function, find_function
from credax.tasks._chat._format import Chat
from credax.tasks._chat._messages import Reply, said
from credax.tasks._chat._template import with_tools
from credax.tasks._episode import Episode
from credax.tasks._held_out import Split, shared
from credax.tasks._program import Position, Program
from credax.tasks._protocols import Gold
from credax.tasks._tools._examples import Example, Pools, as_replies, read_pools
from credax.trajectory import Tokens, Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptFiles(Split, Program):
    """A task whose problems are the records in some files.

    Attributes:
        train_files: Records with a `prompt`, and maybe an `answer` and `demonstration`.
        eval_files: Held-out records; by default some of `train_files`.
        held_out_share: The chance of each prompt to be among those, raised if none
            would be. 0 takes the tenth with the lowest digests. In those two cases
            `eval` may refuse edited data.
        prepare: Makes those fields from a record, or returns None to drop it.
        max_action_tokens: The longest reply.
        answer_lead_in: Written before the gold answer when its likelihood is measured.
        chat_template: Jinja text, in place of the tokenizer's.
    """

    train_files: tuple[str, ...]
    eval_files: tuple[str, ...] = ()
    held_out_share: float = 0.1
    prepare: str | Function | None = None
    max_action_tokens: int = 512
    answer_lead_in: str = ""
    chat_template: str = ""

    def __post_init__(self) -> None:
        check_fields(self, max_action_tokens=1)
        check_range("held_out_share", self.held_out_share, 0, 1)
        if not self.train_files or not isinstance(self.train_files, list | tuple):
            raise InputError("train_files must be a list of at least one")
        _ = self.spec
        # A stored config holds the share that was used, which later data cannot move.
        object.__setattr__(self, "held_out_share", self._pools.share)

    @property
    def provides(self) -> frozenset[str]:
        offers = {
            "gold": all(x.answer is not None for x in self._pools.both),
            "demonstrate": any(example.demonstration for example in self._examples),
        }
        return frozenset(name for name, offered in offers.items() if offered)

    @property
    def _is_split_stable(self) -> bool:
        """Whether an edit of the data leaves what was trained on out of `held_out`."""
        return self._pools.is_stable

    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        return [(len(self.encode(x.text)), x.place) for x in self._pools.both]

    def gold(self, state: Position) -> Gold:
        lead_in = self.answer_lead_in.rstrip(" ")
        # A space belongs to the word after it.
        answer = self.answer_lead_in[len(lead_in) :] + str(
            self._examples[state.problem].answer
        )
        return Gold(
            lead_in=Tokens.of(
                self._format.write(Reply(lead_in), self._bare_prompt, closed=False)
            ),
            answer=Tokens.of(self.encode(answer), self.max_action_tokens),
            blank=Tokens.of([]),
        )

    def kind(self, problem: int) -> str:
        return self._pools.held_out[problem].kind

    def origin(self, episode: Trajectory) -> dict[str, Any]:
        return {}

    def start_of(self, record: Mapping[str, Any], prompt: str) -> tuple[Self, int]:
        for task in (self, self.held_out):
            for problem, example in enumerate(task._examples):
                if example.opens_with(prompt):
                    return task, problem
        raise InputError(f"the task's files have no prompt {prompt!r:.80}")

    def written(self, message: Mapping[str, Any]) -> list[int]:
        [reply] = as_replies([dict(message)])
        if not reply.calls:  # Its text may hold calls, as the policy wrote them.
            ids = self._format.encode(reply.content)
            reply = self._format.read(ids, calls="{" in reply.content)
        return self._format.write(reply, self._bare_prompt)

    def _demonstration(self, episode: Episode, after: str, key: Any) -> list[int]:
        script = self._examples[episode.problem].demonstration[len(episode.turns) :]
        return self._format.write(script[0], after) if script else []

    @property
    def _has_own_pace(self) -> bool:
        return True

    @property
    def _remedies(self) -> dict[str, str]:
        return {"gold": "every record needs an 'answer'"}

    @property
    def _records(self) -> list[list[dict[str, Any]]]:
        """Returns the prepared records, which the fingerprint covers."""
        return [[example.record for example in pool] for pool in self._pools[:2]]

    @property
    def _system_prompt(self) -> str:
        """What the task puts before a prompt that has none."""
        return ""

    @property
    def _prepare(self) -> Function | None:
        return find_function("prepare", self.prepare) if self.prepare else None

    @property
    def _examples(self) -> list[Example]:
        return self._pools.held_out if self._training else self._pools.train

    @shared
    def _pools(self) -> Pools:
        files = self.train_files, self.eval_files
        return read_pools(
            *files, self._prepare, self.held_out_share, self._system_prompt
        )

    @shared
    def _format(self) -> Chat:  # type: ignore[override]
        tokenizer = with_tools(self.tokenizer, self.chat_template)
        return Chat(tokenizer, self.template_options)

    @functools.cached_property
    def _bare_prompt(self) -> str:
        return self._format.render([said("user", "")])


def type_name(value: Any) -> str:
    """`prepare` may make any object, whose text can differ between runs."""
    return type(value).__name__
