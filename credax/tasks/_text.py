"""The base of tasks that run on the host, with a pretrained model's tokenizer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from credax.models._pretrained import Tokenizer
from credax.tasks._task import Task

_PLACEHOLDER = "CREDAX-USER-MESSAGE"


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
        return self.tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True
        )

    def encode_chat(self, message: str) -> list[int]:
        """A user's message in the model's chat template, ready for the reply."""
        if not self.tokenizer.chat_template:
            start = self.tokenizer.bos_token_id
            return ([] if start is None else [start]) + self.encode(message + "\n")
        template = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": _PLACEHOLDER}],
            add_generation_prompt=True,
            tokenize=False,
            # Templates that print today's date would make runs differ by the day.
            date_string="26 Jul 2024",
        )
        before, after = (
            self.tokenizer.encode(part, add_special_tokens=False)
            for part in template.split(_PLACEHOLDER)
        )
        return before + self.encode(message) + after

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids)

    def batched(
        self, function: Callable[..., Any], active: jax.Array | None = None
    ) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            on_host = jax.device_get(arguments)
            everyone = range(len(jax.tree.leaves(on_host)[0]))
            chosen = everyone if active is None else np.flatnonzero(active).tolist()
            results = {
                i: function(*jax.tree.map(lambda leaf, i=i: leaf[i], on_host))
                for i in chosen or [0]
            }
            filler = next(iter(results.values()))
            rows = [results.get(i, filler) for i in everyone]
            return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *rows))

        return run
