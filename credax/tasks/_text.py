"""The base of tasks that run on the host, with a pretrained model's tokenizer."""

import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from credax._core.processes import once
from credax.models import Tokenizer, end_ids
from credax.tasks._recording import Recording
from credax.tasks._task import Task
from credax.trajectory import Tokens

CHARACTERS_PER_TOKEN = 32  # More than any text has, so that a huge one is cut fast.
_PLACEHOLDER = "CREDAX-USER-MESSAGE"
_OPEN_THOUGHT = re.compile(r"<([\w:]*think\w*)>\s*\Z")
# Templates that print today's date would make runs differ by the day.
_DATE = datetime.datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """A task whose `reset` and `step` are ordinary Python over NumPy values.

    Attributes:
        tokenizer: The policy's `transformers` tokenizer; a config supplies it.
    """

    jittable: ClassVar[bool] = False

    tokenizer: Tokenizer = dataclasses.field(repr=False)

    def encode(self, text: str) -> list[int]:
        """Encodes plain text: no special token is added, or read from it."""
        return encode_text(self.tokenizer, text)

    def encode_chat(self, message: str) -> list[int]:
        """A user's message in the model's chat template, ready for the reply."""
        return encode_chat(self.tokenizer, message)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids)

    def batched(
        self, function: Callable[..., Any], active: jax.Array | None = None
    ) -> Callable[..., Any]:
        def run(active: jax.Array | None, *arguments: Any) -> Any:
            on_host = jax.device_get(arguments)
            everyone = range(len(jax.tree.leaves(on_host)[0]))
            chosen = everyone if active is None else np.flatnonzero(active).tolist()
            calls = {
                i: jax.tree.map(lambda leaf, i=i: leaf[i], on_host)
                for i in chosen or [0]
            }
            answers = self._map(function, list(calls.values()))
            results = dict(zip(calls, answers, strict=True))
            filler = next(iter(results.values()))
            rows = [results.get(i, filler) for i in everyone]
            return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

        return functools.partial(once, run, active)

    @functools.cached_property
    def _end_ids(self) -> list[int]:
        return end_ids(self.tokenizer)

    @functools.cached_property
    def _recording(self) -> Recording:
        return Recording()

    def _map(self, function: Callable[..., Any], calls: list[Any]) -> list[Any]:
        if function == self.step:
            self._prefetch(calls)
        return [function(*call) for call in calls]

    def _into(self, context: int, ids: list[int], width: int) -> Tokens:
        """An observation that only one context hears."""
        rows = [ids if i == context else [] for i in range(len(self.spec.roles))]
        return Tokens(
            *map(np.stack, zip(*(Tokens.of(r, width) for r in rows), strict=True))
        )

    def _prefetch(self, steps: list[tuple[Any, ...]]) -> None:
        """Sees a batch's steps before they run, to do their slow part at once."""


def encode_text(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def encode_chat(
    tokenizer: Tokenizer, message: str, *, thinking: bool = True
) -> list[int]:
    before, after = chat_frame(tokenizer) if thinking else answering_frame(tokenizer)
    if not tokenizer.chat_template:
        return before + encode_text(tokenizer, message + "\n")
    return before + encode_text(tokenizer, message) + after


def render_chat(tokenizer: Tokenizer, messages: list[Any], **options: Any) -> str:
    """In the model's template, on a fixed date."""
    template = tokenizer.get_chat_template(tools=options.get("tools"))
    return tokenizer.apply_chat_template(
        messages,
        chat_template=_TODAY.sub(lambda x: repr(_DATE.strftime(x[2])), template),
        tokenize=False,
        **{"date_string": _DATE.strftime("%d %b %Y")} | options,
    )


def chat_frame(tokenizer: Tokenizer, *, follow_up: bool = False) -> list[list[int]]:
    """The ids on either side of a user's message: the first, or one after a reply."""
    if tokenizer.chat_template:
        roles = ("user", "assistant", "user") if follow_up else ("user",)
        return _frame(tokenizer, str(tokenizer.chat_template), roles, True)[-2:]
    newline, start = encode_text(tokenizer, "\n"), tokenizer.bos_token_id
    return [newline if follow_up else [] if start is None else [start], newline]


def system_frame(tokenizer: Tokenizer, system: str) -> list[list[int]]:
    """As `chat_frame`, after a system message."""
    start, between, after = _frame(
        tokenizer, str(tokenizer.chat_template), ("system", "user"), True
    )
    return [start + encode_text(tokenizer, system) + between, after]


def answering_frame(tokenizer: Tokenizer) -> list[list[int]]:
    """As `chat_frame`, but what comes next is the answer and never a thought."""
    if not tokenizer.chat_template:
        return chat_frame(tokenizer)
    return _frame(tokenizer, str(tokenizer.chat_template), ("user",), False)[-2:]


@functools.lru_cache(maxsize=8)
def _frame(
    tokenizer: Tokenizer, template: str, roles: tuple[str, ...], thinking: bool
) -> list[list[int]]:
    """The ids around each role's message. `template` only keys the cache."""
    text = render_chat(
        tokenizer,
        [{"role": role, "content": _PLACEHOLDER} for role in roles],
        add_generation_prompt=True,
        **({} if thinking else {"enable_thinking": False}),
    )
    if not thinking and (opened := _OPEN_THOUGHT.search(text)):
        text += f"</{opened[1]}>\n\n"
    parts = text.split(_PLACEHOLDER)
    if encode_text(tokenizer, "a") == encode_text(tokenizer, " a"):
        # SentencePiece starts each message with a space, which the template has too.
        parts[:-1] = [part.removesuffix(" ") for part in parts[:-1]]
    return [tokenizer.encode(part, add_special_tokens=False) for part in parts]
