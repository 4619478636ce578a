"""Between messages and token ids, in one model's chat template or in plain lines."""

import functools
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from credax._core.checks import InputError
from credax._core.text import without_middle
from credax.data import whole_characters
from credax.models import STOPPED, StopRule, Tokenizer, end_ids
from credax.tasks._chat._calls import PROBE, Call, CallFormat, decode_json
from credax.tasks._chat._messages import THINK, THOUGHT, Message, Reply, said
from credax.tasks._chat._template import LINES, PLAIN, render_chat

CHARACTERS_PER_TOKEN = 32  # More than any text has, so that a huge one is cut fast.

_REMEMBERED, _SHORT = 4096, 1024  # Texts, and the characters of each.
_SLOT = "CREDAX-MESSAGE"
_USER, _REPLY = said("user", "Begin."), said("assistant", _SLOT)
_RESULT = said("tool", "Done.") | {"tool_call_id": PROBE.id}
_TOOL = {"name": PROBE.name, "description": "", "parameters": {"properties": {}}}
_TOOLS = [{"type": "function", "function": _TOOL}]
_OPEN_THOUGHT = re.compile(r"<([\w:]*think\w*)>\s*\Z")
_THOUGHT_MARK = re.compile(f"{THINK}|{THOUGHT}")
# A noncharacter. It keeps the name of a special token, within a message, as plain text.
_BREAK = "\ufdd0"
# Llama 3 ends a call with this, although its template does not.
_END_OF_CALL = "<|eom_id|>"
_ENCODING = threading.Lock()  # A tokenizer keeps each call's options in itself.


class Chat:
    """Learns a template's habits by having it write a few made-up conversations.

    Args:
        tokenizer: With the model's template, if it has one.
        options: Variables for the template, such as `enable_thinking`.
        lines: Whether to use no template: a reply is one line after `>`.
        thinking: False has what follows a prompt be the answer, and never a thought.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        options: Mapping[str, Any] | None = None,
        *,
        lines: bool = False,
        thinking: bool = True,
    ):
        self.tokenizer, self._lines, self._thinking = tokenizer, lines, thinking
        self._template = LINES if lines else "" if tokenizer.chat_template else PLAIN
        self._options = {} if thinking else {"enable_thinking": False}
        self._options |= options or {}
        if self._template:
            self._options["start"] = tokenizer.decode(start_ids(tokenizer))
        added = tokenizer.added_tokens_decoder.items()
        self._special = {
            token.content: i
            for i, token in added
            if token.special and token.content not in (THINK, THOUGHT)
        }
        names = sorted(self._special, key=len, reverse=True)
        self._any_special = re.compile(f"({'|'.join(map(re.escape, names)) or '$^'})")
        self._stop_rules: dict[tuple[str, ...], StopRule] = {}
        # Where states recur, text is most of what a short turn costs.
        self._remembered = functools.lru_cache(_REMEMBERED)(self._encode)
        self._decoded = functools.lru_cache(_REMEMBERED)(tokenizer.decode)
        self._rendered = functools.lru_cache(_REMEMBERED)(
            lambda *pairs: self._ready([said(*pair) for pair in pairs], ())
        )

    def render(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str:
        """A conversation, ready for the assistant's reply."""
        texts = [x.get("content") if len(x) == 2 else None for x in messages]
        is_plain = not tools and all(isinstance(text, str) for text in texts)
        if is_plain and sum(map(len, texts)) <= _SHORT:  # type: ignore[arg-type]
            return self._rendered(*((x["role"], x["content"]) for x in messages))
        return self._ready(messages, tools)

    def _ready(self, messages: Sequence[Message], tools: Sequence[Any]) -> str:
        if any("tool_calls" in x for x in messages) and not self._renders_calls:
            messages = [self._with_calls_as_text(message) for message in messages]
        text = self._render(messages, tools, add_generation_prompt=True)
        if not self._thinking and (opened := _OPEN_THOUGHT.search(text[-64:])):
            text += f"</{opened[1]}>\n\n"
        return text

    def encode(self, text: str) -> list[int]:
        """Encodes `render`'s text. Only the template can write special tokens."""
        return list((self._remembered if len(text) <= _SHORT else self._encode)(text))

    def prompt(self, message: str) -> list[int]:
        """One message of the user's, ready for the reply."""
        return self.encode(self.render([said("user", message)]))

    @functools.cached_property
    def frame(self) -> list[list[int]]:
        """The ids on either side of such a message."""
        before, _, after = self.render([said("user", _SLOT)]).partition(_SLOT)
        if encode_text(self.tokenizer, "a") == encode_text(self.tokenizer, " a"):
            # SentencePiece starts the message with a space, which the template has too.
            before = before.removesuffix(" ")
        return [self.encode(before), self.encode(after)]

    def read(
        self, ids: Sequence[int], after: str = "", *, calls: bool = False
    ) -> Reply:
        """The reply in the tokens that were sampled `after` some text."""
        markers = self._calls.opening + self._calls.closing if calls else ""
        kept = [x for x in ids if x not in self._hidden or self._hidden[x] in markers]
        is_closed = bool(ids) and (
            "\n" in self._decoded(tuple(ids[-1:]))
            if self._lines
            else ids[-1] in self._ends
        )
        reply = self._parse(self._decoded(tuple(kept)), after * bool(ids), calls)
        return reply._replace(ids=list(ids), is_closed=is_closed)

    def as_text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(
            [token for token in ids if token not in self._ends]
        )

    def spoken(self, ids: Sequence[int]) -> np.ndarray:
        """True for a reply's tokens that are neither special nor part of a thought."""
        kept = np.array([token not in self._hidden for token in ids], bool)
        if _THOUGHT_MARK.search(self.tokenizer.decode(ids)):
            answer = self.read(ids).answer
            start = len(ids)
            while answer and start and self.read(ids[start:]).content.strip() != answer:
                start -= 1
            kept[: start or len(ids)] = False
        return kept

    def write(self, reply: Reply, after: str = "", *, closed: bool = True) -> list[int]:
        """The tokens with which the policy would say that, `after` some text."""
        content, calls = self._escape(reply.content), reply.calls
        if calls:
            written = self._escape([list(call) for call in calls])
            text = self._calls.write([Call(*call) for call in written])
            content = "\n".join(filter(None, [content * self._keeps_words, text]))
        if _opens_thought(after):
            unreasoned = f"{THOUGHT}\n\n" * (THOUGHT not in reply.content)
            content = unreasoned + content.removeprefix(THINK).lstrip()
        ids = self.encode(" " * self._lines + content)
        return ids + self._ending_ids * closed

    def following(self, text: str, prompt: str, reply: Reply) -> list[int] | None:
        """The tokens that `text` adds to a prompt and its reply, if it holds both.

        It need not space the reply, or its JSON, as the policy did.
        """
        if not (self._ending and text.startswith(prompt)):
            return None
        written, ending, rest = text[len(prompt) :].partition(self._ending)
        shown = self._parse(written.replace(_BREAK, ""), prompt, bool(reply.calls))
        if not ending or _gist(shown) != _gist(reply):
            return None
        ids, count = self.encode(ending + rest), len(self._ending_ids)
        if reply.is_closed and ids[:count] == self._ending_ids:
            return ids[count:]
        return self.encode(rest) if reply.is_closed and self._lines else ids

    def rewrites(self, system: str = "", tools: Sequence[Any] = ()) -> bool:
        """Whether earlier turns read differently once a result or a user follows."""
        messages = [said("system", system)] * bool(system) + [_USER]
        thinks = not self._lines and (not tools or self._keeps_words)
        thought = f"{THINK}\nFirst this.\n{THOUGHT}\n\nNow." * thinks
        reply = Reply(thought or "Now." * (not tools), [PROBE] * bool(tools))
        later = [*messages, reply.as_message(), _RESULT if tools else _USER]
        text, prompt = self.render(later, tools), self.render(messages, tools)
        return self.following(text, prompt, reply) is None

    def shortened(self, text: str, tokens: int) -> str:
        """Cuts out the text's middle, if it has more than `tokens` tokens."""
        text = whole_characters(without_middle(text, 2 * CHARACTERS_PER_TOKEN * tokens))
        if len(text.encode()) < tokens:
            return text
        if len(ids := self.encode(self._escape(text))) <= tokens:
            return text
        mark = encode_text(self.tokenizer, " ... ")[: tokens // 2]
        kept = without_middle(ids, tokens - len(mark))
        middle = -(-len(kept) // 2)
        return self.tokenizer.decode(kept[:middle] + mark + kept[middle:])

    def stop_rule(self, *strings: str) -> StopRule:
        """Stops where a reply ends, and after any of the `strings`."""
        if (strings := strings + ("\n",) * self._lines) not in self._stop_rules:
            transitions = np.zeros((1, len(self.tokenizer)), np.int16)
            if strings:
                rule = StopRule.at_strings(strings, self.tokenizer)
                transitions = np.asarray(rule.transitions)
            transitions[:, sorted(self._ends)] = STOPPED
            self._stop_rules[strings] = StopRule(transitions)
        return self._stop_rules[strings]

    def rejection(self, reason: str) -> Message:
        """The message that follows a reply whose calls cannot be made."""
        return said("tool" if self._takes_stray_results else "user", reason)

    @functools.cached_property
    def makes_several_calls(self) -> bool:
        """Whether a reply may hold more than one."""
        second = Reply("", [PROBE, PROBE._replace(name="second_probe")])
        return "second_probe" in self._try([_USER, second.as_message(), _RESULT])

    def _encode(self, text: str) -> list[int]:
        if _BREAK not in text:
            with _ENCODING:
                return self.tokenizer.encode(text, add_special_tokens=False)
        ids = []
        for piece in self._any_special.split(text):
            if piece in self._special:
                ids.append(self._special[piece])
            else:
                ids += encode_text(self.tokenizer, piece.replace(_BREAK, ""))
        return ids

    def _parse(self, text: str, after: str, calls: bool) -> Reply:
        if _opens_thought(after):
            text = f"{THINK}\n{text}"
        if not calls:
            return Reply(text.strip() if self._lines else text.lstrip(" "))
        # A call that is only being considered is not made.
        thought, rest = self._thought_apart(text)
        try:
            content, made = self._calls.read(rest)
        except (ValueError, RecursionError) as error:
            return Reply(text, error=f"the call is malformed: {error}")
        return Reply(thought + content.rstrip() if made else text, made)

    def _thought_apart(self, text: str) -> tuple[str, str]:
        """All up to the last thought's end, and the reply. A call holds no thought."""
        start = place = 0
        while mark := _THOUGHT_MARK.search(text, place):
            if (call := self._calls.find(text, place)) and call.start() < mark.start():
                place = max(call.end() + 1, decode_json(text, call.end())[1])
            elif mark[0] == THOUGHT:
                start = place = mark.end()
            elif (end := text.find(THOUGHT, mark.end())) < 0:
                return text[:start], text[start : mark.start()]
            else:
                place = end
        return text[:start], text[start:]

    @functools.cached_property
    def _ending(self) -> str:
        """What the template puts after a reply, up to its first special token."""
        tail = self._render([_USER, _REPLY]).partition(_SLOT)[2]
        return tail[: end.end()] if (end := self._any_special.search(tail)) else tail

    @functools.cached_property
    def _ending_ids(self) -> list[int]:
        """Returns a reply's end, or the end token if the template's is plain text."""
        stops = self._lines or self._any_special.search(self._ending)
        return self.encode(self._ending) if stops else end_ids(self.tokenizer)[:1]

    @functools.cached_property
    def _ends(self) -> frozenset[int]:
        names = [*self._any_special.findall(self._ending), _END_OF_CALL]
        named = {self._special[name] for name in names if name in self._special}
        if not (ends := named.union(end_ids(self.tokenizer))) and not self._lines:
            raise InputError("a chat needs a special token that ends a reply")
        return frozenset(ends)

    @functools.cached_property
    def _hidden(self) -> dict[int, str]:
        """Tokens that are no text. With them, a reply could forge another's turn."""
        ends = {token: self.tokenizer.decode([token]) for token in self._ends}
        return ends | {token: name for name, token in self._special.items()}

    @functools.cached_property
    def _probed_call(self) -> str:
        head = self._render([_USER, _REPLY], _TOOLS).partition(_SLOT)[0]
        call = self._render([_USER, Reply("", [PROBE]).as_message()], _TOOLS)
        start = len(os.path.commonprefix([head, call]))  # noqa: RUF071
        return call[start:].rpartition(self._ending or "\n")[0]

    @property
    def _renders_calls(self) -> bool:
        """SmolLM3's template leaves them to a message's content."""
        return PROBE.name in self._probed_call

    @functools.cached_property
    def _calls(self) -> CallFormat:
        text = self._probed_call
        return CallFormat.infer(text) if self._renders_calls else CallFormat()

    @functools.cached_property
    def _keeps_words(self) -> bool:
        """Whether a reply may have text beside its calls."""
        return _SLOT in self._try([_USER, Reply(_SLOT, [PROBE]).as_message(), _RESULT])

    @functools.cached_property
    def _takes_stray_results(self) -> bool:
        return bool(self._try([_USER, _REPLY, said("tool", "No."), _REPLY, _USER]))

    def _with_calls_as_text(self, message: Message) -> Message:
        if "tool_calls" not in message:
            return message
        parts = message["content"], self._calls.write(Reply.of(message).calls)
        return said("assistant", "\n".join(filter(None, parts)))

    def _try(self, messages: Sequence[Message]) -> str:
        """Renders the messages, or returns "" if the template refuses them."""
        try:
            return self.render(messages, _TOOLS)
        except InputError:
            return ""

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Any] = (), **options: Any
    ) -> str:
        options |= self._options | ({"tools": self._escape(tools)} if tools else {})
        messages = self._escape(messages)
        return render_chat(self.tokenizer, messages, self._template, **options)

    def _escape(self, value: Any) -> Any:
        """Breaks up special tokens in every string, the keys of a dict included."""
        if isinstance(value, str):
            whole = whole_characters(value)
            return self._any_special.sub(lambda m: m[0][0] + _BREAK + m[0][1:], whole)
        if isinstance(value, dict):
            return {self._escape(k): self._escape(x) for k, x in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        return value


def encode_text(tokenizer: Tokenizer, text: str) -> list[int]:
    with _ENCODING:
        return tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True
        )


def start_ids(tokenizer: Tokenizer) -> list[int]:
    """Returns the start token, if the model expects one before plain text."""
    with _ENCODING:
        start, added = tokenizer.bos_token_id, tokenizer.encode("")[:1]
    is_expected = added == [start] or "bos_token" in str(tokenizer.chat_template)
    return [start] * (is_expected and start is not None)


def encode_chat(
    tokenizer: Tokenizer, message: str, *, thinking: bool = True
) -> list[int]:
    return _chat(tokenizer, str(tokenizer.chat_template), thinking).prompt(message)


def answering_frame(tokenizer: Tokenizer) -> list[list[int]]:
    """The ids around a user's message, after which comes no thought."""
    return _chat(tokenizer, str(tokenizer.chat_template), False).frame


@functools.lru_cache(maxsize=8)
def _chat(tokenizer: Tokenizer, template: str, thinking: bool) -> Chat:
    """`template` only keys the cache."""
    return Chat(tokenizer, thinking=thinking)


def _opens_thought(prompt: str) -> bool:
    return prompt[-64:].rstrip().endswith(THINK)


def _gist(reply: Reply) -> tuple[Any, ...]:
    return "".join(reply.content.split()), [call[:2] for call in reply.calls]
