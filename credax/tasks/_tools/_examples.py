"""A user's prompts, with any gold answers and demonstrations."""

import functools
from typing import Any, NamedTuple

from credax._functions import Function, call_function
from credax._hashing import json_digest
from credax._options import InputError
from credax.tasks._records import as_text, read_each
from credax.tasks._tools._calls import Call
from credax.tasks._tools._chat import Message, Turn

_HELD_OUT_SHARE, _MAX_HELD_OUT = 10, 1024


class Example(NamedTuple):
    record: dict[str, Any]
    prompt: list[Message]
    answer: str | None
    demonstration: list[Turn]

    @property
    def digest(self) -> str:
        return json_digest(self.prompt)


def read_pools(
    train_files: tuple[str, ...], eval_files: tuple[str, ...], prepare: Function | None
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those that are held out."""
    train = _read(train_files, prepare)
    if not (held_out := _read(eval_files, prepare)):
        return _hold_out(train)
    trained_on = {example.digest for example in train}
    for example in held_out:
        if example.digest in trained_on:
            raise InputError(
                "eval_files must be held out, but train_files also have the prompt "
                f"{example.prompt[-1]['content']!r:.80}"
            )
    return train, held_out


def _read(files: tuple[str, ...], prepare: Function | None) -> list[Example]:
    read = functools.partial(_example, prepare)
    examples = [x for file in files for x in read_each(file, read, "prompts") if x]
    if files and not examples:
        raise InputError(f"prepare kept no record of {', '.join(map(str, files))}")
    return examples


def _hold_out(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """Sets a tenth of the distinct prompts apart, whatever the order of the records."""
    digests = sorted({example.digest for example in examples})
    if len(digests) < 2:
        raise InputError("one prompt is too few to hold some out; add more")
    held = set(digests[: min(-(-len(digests) // _HELD_OUT_SHARE), _MAX_HELD_OUT)])
    return (
        [example for example in examples if example.digest not in held],
        [example for example in examples if example.digest in held],
    )


def _example(prepare: Function | None, record: dict[str, Any]) -> Example | None:
    if prepare is not None:
        if (changes := call_function(prepare, record)) is None:
            return None
        if not isinstance(changes, dict):
            raise InputError(f"prepare must return a dict or None, got {changes!r:.40}")
        record = record | changes
    if "prompt" not in record:
        raise InputError(
            f"the record has no 'prompt', only {', '.join(record)[:200]}; rename the "
            "field, or make it in a prepare function"
        )
    return Example(
        record,
        _prompt(record["prompt"]),
        _answer(record.get("answer")),
        _demonstration(record.get("demonstration") or []),
    )


def _prompt(value: Any) -> list[Message]:
    if not isinstance(value, list):
        return [{"role": "user", "content": as_text(value, "prompt")}]
    if not (value and all(isinstance(message, dict) for message in value)):
        raise InputError("'prompt' must be text, or a list of chat messages")
    messages = [{"role": m.get("role"), "content": _content(m)} for m in value]
    if any(m["role"] not in ("system", "user", "assistant") for m in messages):
        raise InputError("a prompt's 'role' must be system, user or assistant")
    if messages[-1]["role"] != "user" or not messages[-1]["content"]:
        raise InputError("a prompt must end with a user's message that has 'content'")
    return messages


def _content(message: dict[str, Any]) -> str:
    if isinstance(content := message.get("content"), list):  # OpenAI's parts.
        texts = (
            part.get("text") if isinstance(part, dict) else part for part in content
        )
        return "".join(as_text(text, "content") for text in texts)
    return (
        ""
        if content is None or not str(content).strip()
        else as_text(content, "content")
    )


def _call(entry: dict[str, Any]) -> Call:
    name, arguments = Call.of(entry.get("function") or entry)
    # Parquet gives each call the arguments of all the others, as nulls.
    return Call(name, {key: x for key, x in arguments.items() if x is not None})


def _answer(value: Any) -> str | None:
    """Only text, a number or a list of them is gold. The reward may read anything."""
    first = value[0] if isinstance(value, list) and value else value
    try:
        return as_text(first, "answer").strip()
    except InputError:
        return None


def _demonstration(messages: Any) -> list[Turn]:
    """The assistant's messages. The others are dropped, since the tools really run."""
    try:
        return [
            Turn(_content(message), list(map(_call, message.get("tool_calls") or [])))
            for message in messages
            if (message.get("role") or "assistant") == "assistant"
        ]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"'demonstration' must be a list of chat messages, with 'content' or "
            f"'tool_calls' ({error})"
        ) from error
