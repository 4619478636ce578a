"""A user's prompts, with any gold answers and demonstrations."""

import collections
import functools
import re
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax._core.functions import Function, Worker
from credax._core.hashing import json_digest
from credax.data import as_text, check_whole, read_placed, structured
from credax.tasks._chat._messages import Message, Reply, plain_message
from credax.tasks._held_out import gist, set_names, source_of

_RANKED_SHARE, _MAX_RANKED = 10, 1024
_PREPARE_SECONDS = 600
_TOO_FEW = "the prompts are too few to hold some out; add more, or give eval_files"
_OPENS_AS_CHAT = re.compile(r"""\s*\[\s*{\s*["'](role|content)["']\s*:""")


class Example(NamedTuple):
    record: dict[str, Any]
    prompt: list[Message]
    answer: str | None
    demonstration: list[Reply]
    place: str = ""
    kind: str = ""  # The held-out set that it is of, if there are several.

    @property
    def digest(self) -> str:
        return json_digest(
            [{k: x[k] for k in ("role", "content")} for x in self.prompt]
        )

    @property
    def text(self) -> str:
        return "\n".join(message["content"] for message in self.prompt)

    def opens_with(self, prompt: str) -> bool:
        """Whether that is its text, with or without a system prompt."""
        spoken = [x for x in self.prompt if x["role"] != "system"]
        texts = (" ".join(x["content"] for x in part) for part in (self.prompt, spoken))
        return prompt.split() in (text.split() for text in texts)

    @property
    def lot(self) -> float:
        """Hashes the prompt to a number from 0 to 1."""
        return int(self.digest[:12], 16) / 16**12


class Pools(NamedTuple):
    train: list[Example]
    held_out: list[Example]
    share: float  # As given, or raised until a prompt was held out.
    is_stable: bool = True  # Whether each prompt's side follows from the given share.

    @property
    def both(self) -> list[Example]:
        return self.train + self.held_out


def read_pools(
    train_files: tuple[str, ...],
    eval_files: tuple[str, ...],
    prepare: Function | None,
    share: float,
    system_prompt: str = "",
) -> Pools:
    train = _read(train_files, prepare)
    given = _read(eval_files, prepare)
    pools = Pools(train, given, share) if given else _hold_out(train, share)
    usual = {gist(system_prompt), *map(_usual_system, pools[:2])}
    held_out, kept = {x for each in pools.held_out for x in _gists(each, usual)}, []
    for example in pools.train:
        if not _gists(example, usual) & held_out:
            kept.append(example)
        elif given:
            raise InputError(
                "eval_files must be held out, but train_files also have the prompt "
                f"{example.prompt[-1]['content']!r:.80} ({example.place})"
            )
    if not kept:
        raise InputError(_TOO_FEW)
    sources = [source_of(x.record) for x in pools.held_out]
    names = set_names([x.place for x in pools.held_out], sources, eval_files)
    named = [x._replace(kind=k) for x, k in zip(pools.held_out, names, strict=True)]
    return pools._replace(train=kept, held_out=named)


def _text(example: Example, *roles: str) -> str:
    return gist(" ".join(x["content"] for x in example.prompt if x["role"] in roles))


def _usual_system(examples: list[Example]) -> str:
    """The system prompt that most of them have, if there is one."""
    counts = collections.Counter(_text(x, "system") for x in examples)
    return next((x for x, n in counts.items() if 2 * n > len(examples)), "")


def _gists(example: Example, systems: set[str]) -> set[str]:
    """Returns a prompt's normal forms, with and without a usual system prompt."""
    whole = _text(example, "system", "user", "assistant")
    rests = (whole.replace(x, "", 1) for x in systems if f" {x}" in f" {whole}")
    return {whole} | {gist(rest.strip(".?: ")) for rest in rests} - {""}


def _read(files: tuple[str, ...], prepare: Function | None) -> list[Example]:
    worker = Worker(_PREPARE_SECONDS, "task_options.prepare")
    read = functools.partial(
        _example, prepare and functools.partial(worker.call, prepare)
    )
    found = (x for file in files for x in read_placed(file, read, "prompts"))
    examples = [example._replace(place=place) for place, example in found if example]
    if files and not examples:
        raise InputError(f"prepare kept no record of {', '.join(map(str, files))}")
    return examples


def _hold_out(examples: list[Example], share: float) -> Pools:
    """The prompts whose lot is at most `share`, whatever else the files hold."""
    lots = sorted({example.lot for example in examples})
    is_stable = share >= lots[0]
    if share:
        last = share = max(share, lots[0])
    else:  # The tenth with the lowest lots.
        last = lots[min(-(-len(lots) // _RANKED_SHARE), _MAX_RANKED) - 1]
    if last >= lots[-1]:
        raise InputError(_TOO_FEW)
    return Pools(
        [example for example in examples if example.lot > last],
        [example for example in examples if example.lot <= last],
        share,
        is_stable,
    )


def _example(prepare: Function | None, record: dict[str, Any]) -> Example | None:
    if prepare is not None:
        if (changes := prepare(record)) is None:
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
        as_replies(structured(record.get("demonstration")) or []),
    )


def _prompt(value: Any) -> list[Message]:
    is_chat_as_text = isinstance(value, str) and _OPENS_AS_CHAT.match(value)
    if is_chat_as_text and not isinstance(value := structured(value), list):
        raise InputError("'prompt' looks like a chat, but is not valid JSON")
    if not isinstance(value, list):
        return [{"role": "user", "content": as_text(value, "prompt")}]
    if not (value and all(isinstance(message, dict) for message in value)):
        raise InputError("'prompt' must be text, or a list of chat messages")
    messages = [_message(message) for message in value]
    if messages[-1]["role"] not in ("user", "tool") or not messages[-1]["content"]:
        raise InputError("a prompt must end with a user's message that has 'content'")
    return messages


def _message(given: dict[str, Any]) -> Message:
    message = plain_message(given | {"content": _content(given)})
    for entry in message.get("tool_calls", ()):
        # Parquet gives each call the arguments of all the others, as nulls.
        arguments = entry["function"]["arguments"].items()
        entry["function"]["arguments"] = {k: x for k, x in arguments if x is not None}
    return message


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


def _answer(value: Any) -> str | None:
    """Returns the gold answer, if the value is text, a number or a list of them."""
    check_whole(value, "answer")
    listed = value if isinstance(value, list) else [value]
    if any(isinstance(x, str) and not x.strip() for x in listed):
        raise InputError(
            "'answer' is empty, and any reply would hold it; fill it in, or have "
            "prepare drop the record or set its answer to None"
        )
    first = value[0] if isinstance(value, list) and value else value
    try:
        return as_text(first, "answer").strip()
    except InputError:
        return None


def as_replies(messages: Any) -> list[Reply]:
    """The assistant's messages. The others are dropped, since the tools really run."""
    try:
        return [
            Reply.of(_message(message | {"role": "assistant"}))
            for message in messages
            if (message.get("role") or "assistant") == "assistant"
        ]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"'demonstration' must be a list of chat messages, with 'content' or "
            f"'tool_calls' ({error})"
        ) from error
