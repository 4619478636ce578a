"""The tokens that end a model's reply, which its tokenizer alone does not tell."""

import functools
from pathlib import Path
from typing import Any

import jinja2

from credax._core.environment import read_json

GENERATION_CONFIG = "generation_config.json"
_SLOT = "CREDAX-REPLY"


def read_generation_config(folder: Path) -> dict[str, Any]:
    """Reads the generation settings, or else config.json, as `transformers` does."""
    if (folder / GENERATION_CONFIG).exists():
        return read_json(folder / GENERATION_CONFIG)
    return {"eos_token_id": read_json(folder / "config.json").get("eos_token_id")}


def generation_config(tokenizer: Any) -> dict[str, Any]:
    """The one that the tokenizer was loaded with, naming every end of a reply."""
    given = getattr(tokenizer, "generation_config", {})
    # That mark would have `transformers` go by config.json instead.
    kept = {name: x for name, x in given.items() if name != "_from_model_config"}
    return kept | {"eos_token_id": end_ids(tokenizer) or None}


def end_ids(tokenizer: Any) -> list[int]:
    """The chat template's end of turn first, then the others."""
    named = getattr(tokenizer, "generation_config", {}).get("eos_token_id")
    ids = [
        _end_of_turn(tokenizer, str(tokenizer.chat_template)),
        tokenizer.eos_token_id,
        *(named if isinstance(named, list) else [named]),
    ]
    return [x for x in dict.fromkeys(ids) if x is not None and x < len(tokenizer)]


@functools.lru_cache(maxsize=8)
def _end_of_turn(tokenizer: Any, template: str) -> int | None:
    """`template` only keys the cache."""
    chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _SLOT}]
    try:
        text = tokenizer.apply_chat_template(chat, tokenize=False)
    except (ValueError, jinja2.TemplateError):  # It has none, or none for this chat.
        return None
    after = text.partition(_SLOT)[2].lstrip()
    added = tokenizer.added_tokens_decoder.items()
    return next(
        (i for i, x in added if x.special and after.startswith(x.content)), None
    )
