"""A judge that runs in this process, and picks the likeliest option."""

import dataclasses
import functools
from collections.abc import Generator

import numpy as np

from credax._core.checks import InputError, check_choice
from credax.judges._language_model import LanguageModelJudge, Reply
from credax.models import (
    DTYPES,
    Tokenizer,
    Transformer,
    digest,
    load_pretrained,
    score_on,
    scoring_engine,
    split_model,
)
from credax.tasks import answering_frame, encode_chat, encode_text


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocalJudge(LanguageModelJudge):
    """Scores each option as the start of a model's reply, over one prefix tree.

    An option's likelihood is summed over its spelling as given and with a capital. A
    thinking block that the chat template opens is closed first.

    Attributes:
        model: A hub name or a folder, as for `credax.models.load_pretrained`.
        dtype: `float32` or `bfloat16`.
        max_failures: It raises once N of the last 2 N calls have
            failed. Here only a prompt that is too long for the model fails.
        cache_dir: Where verdicts are kept; by default `$CREDAX_CACHE`, or else
            `~/.cache/credax`.
    """

    dtype: str = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("dtype", self.dtype, DTYPES)

    def check_connection(self) -> None:
        _ = self._loaded

    @functools.cached_property
    def _loaded(self) -> tuple[Transformer, Tokenizer]:
        model, tokenizer = load_pretrained(self.model, dtype=self.dtype)
        if tokenizer is None:
            raise InputError(f"the judge's model {self.model} has no tokenizer")
        return model, tokenizer

    @functools.cached_property
    def _identity(self) -> object:
        backbone, params = split_model(self._loaded[0])
        return [digest(backbone.frozen | params), answering_frame(self._loaded[1])]

    def _ask(
        self, prompts: list[str], options: tuple[str, ...]
    ) -> Generator[Reply, None, None]:
        model, tokenizer = self._loaded
        owners, targets = _spellings(tokenizer, options)
        room = model.config.max_positions - max(map(len, targets))
        contexts = [
            encode_chat(tokenizer, prompt, thinking=False) for prompt in prompts
        ]
        fitting = [context for context in contexts if len(context) <= room]
        engine = scoring_engine()
        scores = score_on(
            engine, model, [c for c in fitting for _ in targets], targets * len(fitting)
        )
        rows = iter(np.asarray(scores, float).reshape(-1, len(targets)))
        # The prompts share their tokens, so each is charged an equal part.
        shares = iter(np.diff(np.linspace(0, engine.tokens, len(fitting) + 1).round()))
        for context in contexts:
            if len(context) > room:
                detail = (
                    f"a prompt has {len(context)} tokens, and its model reads {room}"
                )
                yield Reply(failure="errors", detail=detail)
                continue
            row = next(rows)
            likelihoods = np.bincount(owners, np.exp(row - row.max()))
            choice = int(likelihoods.argmax())
            probability = float(likelihoods[choice] / likelihoods.sum())
            yield Reply(choice, int(next(shares)), probability=probability)


def _spellings(
    tokenizer: Tokenizer, options: tuple[str, ...]
) -> tuple[list[int], list[list[int]]]:
    """The ids of each way to write an option, and which option that is."""
    owner = {
        spelling: index
        for index, option in enumerate(options)
        for spelling in (option, option[0].upper() + option[1:])
    }
    targets = [encode_text(tokenizer, spelling) for spelling in owner]
    # Without an end, "1" could never be less likely than "10".
    if any(a != b and a == b[: len(a)] for a in targets for b in targets):
        targets = [[*ids, tokenizer.eos_token_id] for ids in targets]
    return list(owner.values()), targets
