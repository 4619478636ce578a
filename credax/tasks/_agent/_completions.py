"""OpenAI's chat completions: what a request asks of the policy, and the response."""

import json
import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pydantic

from credax._core.checks import InputError
from credax.tasks._agent._server import Incoming, Response
from credax.tasks._chat._messages import Message, Reply, for_server, plain_message

_SAMPLED = (
    "the loss must see the policy's own distribution, at the config's temperature"
)
# What training cannot honour: the values that ask for nothing, and the reason.
_IGNORED: dict[str, tuple[list[Any], str]] = {
    "temperature": ([], _SAMPLED),
    "top_p": ([1], _SAMPLED),
    "top_k": ([0, -1], _SAMPLED),
    "min_p": ([0], _SAMPLED),
    "frequency_penalty": ([0], _SAMPLED),
    "presence_penalty": ([0], _SAMPLED),
    "repetition_penalty": ([1], _SAMPLED),
    "logit_bias": ([{}], _SAMPLED),
    "response_format": ([{"type": "text"}], "ask for the format in the prompt"),
    "tool_choice": (["auto", "none"], "the policy chooses whether to call"),
    "functions": ([[]], "give them as tools"),
    "seed": ([], "each episode has its own random keys"),
    "logprobs": ([False], "they are not sent"),
    "reasoning_effort": ([], "set task_options.template_options"),
    "chat_template_kwargs": ([{}], "set task_options.template_options"),
}


class Body(pydantic.BaseModel, extra="allow"):
    model: str = ""
    messages: list[Any] = pydantic.Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    parallel_tool_calls: bool | None = None
    max_tokens: pydantic.PositiveInt | None = None
    max_completion_tokens: pydantic.PositiveInt | None = None
    stop: str | list[str] | None = None
    n: pydantic.PositiveInt | None = None
    stream: bool | None = None


class Completion(NamedTuple):
    """One request."""

    body: Body
    messages: list[Message]

    @classmethod
    def of(cls, incoming: Incoming) -> Self:
        if not incoming.path.partition("?")[0].endswith("/chat/completions"):
            raise InputError(
                f"the agent called {incoming.path!r:.80}, but the policy serves only "
                "chat completions"
            )
        try:
            body = Body.model_validate_json(incoming.body)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"in the agent's request, {field}: {fault['msg']}"
            ) from error
        return cls(body, [plain_message(message) for message in body.messages])

    @property
    def tools(self) -> list[dict[str, Any]]:
        is_off = (self.body.model_extra or {}).get("tool_choice") == "none"
        return [] if is_off else self.body.tools or []

    @property
    def limit(self) -> int | None:
        return self.body.max_completion_tokens or self.body.max_tokens

    @property
    def stops(self) -> list[str]:
        stop = self.body.stop
        return list(filter(None, [stop] if isinstance(stop, str) else stop or []))

    @property
    def news(self) -> str:
        """What it says after the assistant's last message."""
        roles = [message["role"] for message in self.messages]
        start = (
            len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        )
        new = self.messages[start:]
        return "\n".join(x["content"] for x in new if x["role"] != "system")

    def say_what_is_ignored(self, said: dict[str, object], longest: int) -> None:
        """Warns of ignored fields, once each: `said` remembers them."""
        asked = self.body.model_extra or {}
        ignored = {
            name: reason
            for name, (neutral, reason) in _IGNORED.items()
            if asked.get(name) not in [None, *neutral]
        }
        if any(x.get("name") and x["role"] != "tool" for x in self.body.messages):
            ignored["name on a message"] = "templates do not show it"
        if (self.limit or 0) > longest:
            ignored["max_tokens"] = f"task_options.max_action_tokens is {longest}"
        for name, reason in ignored.items():
            if said.setdefault(name, mine := object()) is mine:  # In one thread alone.
                logging.getLogger("credax").warning(
                    "the agent's %s is ignored: %s", name, reason
                )

    def response(self, replies: Sequence[Reply], prompt: int, longest: int) -> Response:
        written = sum(len(reply.ids) for reply in replies)
        choices: list[dict[str, Any]] = [
            {"index": index} | self._choice(reply, min(self.limit or longest, longest))
            for index, reply in enumerate(replies)
        ]
        usage = {"prompt_tokens": prompt, "completion_tokens": written}
        whole = {
            "id": "chatcmpl-credax",
            "object": "chat.completion" + ".chunk" * bool(self.body.stream),
            "created": int(time.time()),
            "model": self.body.model,
            "choices": choices,
            "usage": usage | {"total_tokens": prompt + written},
        }
        if not self.body.stream:
            return Response(200, json.dumps(whole))
        for choice in choices:
            choice["delta"] = choice.pop("message")
            for index, call in enumerate(choice["delta"].get("tool_calls", ())):
                call["index"] = index
        events = f"data: {json.dumps(whole)}\n\ndata: [DONE]\n\n"
        return Response(200, events, "text/event-stream")

    def _choice(self, reply: Reply, limit: int) -> dict[str, Any]:
        content = reply.answer
        for stop in self.stops:
            content = content.partition(stop)[0]
        message = for_server(reply._replace(content=content).as_message())
        if reply.thought:
            message["reasoning_content"] = reply.thought
        is_cut = len(reply.ids) == limit and not reply.is_closed
        reason = "length" if is_cut and content == reply.answer else "stop"
        if reply.calls:
            message["content"], reason = content or None, "tool_calls"
        return {"message": message, "finish_reason": reason}
