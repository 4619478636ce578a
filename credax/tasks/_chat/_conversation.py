"""An episode's calls of the policy, made with messages."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from credax.models import Choices
from credax.tasks._chat._calls import call_id
from credax.tasks._chat._format import Chat
from credax.tasks._chat._messages import Message, Reply, for_server
from credax.tasks._episode import Episode


class Prompt(NamedTuple):
    role: int
    messages: Sequence[Message]
    tools: Sequence[Any]
    text: str
    ids: list[int]

    def as_request(self) -> dict[str, Any]:
        """Returns the chat as a request in OpenAI's protocol."""
        messages = {"messages": [for_server(message) for message in self.messages]}
        return messages | ({"tools": list(self.tools)} if self.tools else {})


class Conversation:
    """Shows the policy what its template would, and keeps the tokens that it sampled.

    Where messages extend an earlier prompt and its reply, their tokens extend those.
    """

    def __init__(self, episode: Episode, chat: Chat):
        self._episode, self._chat = episode, chat
        self._exchanges: list[tuple[Prompt, Reply]] = []

    def prompt(
        self, messages: Sequence[Message], *, role: int = 0, tools: Sequence[Any] = ()
    ) -> Prompt:
        text = self._chat.render(messages, tools)
        given = functools.partial(Prompt, role, list(messages), tools, text)
        for earlier, reply in reversed(self._exchanges):
            if earlier.role != role or len(earlier.messages) >= len(messages):
                continue
            if (more := self._chat.following(text, earlier.text, reply)) is not None:
                return given([*earlier.ids, *reply.ids, *more])
        return given(self._chat.encode(text))

    def ask(
        self,
        prompt: Prompt,
        *,
        demonstration: Callable[[Any], list[int]] | None = None,
        choices: Choices | None = None,
        stop: Sequence[str] = (),
        limit: int | None = None,
    ) -> Reply:
        """One turn. See `Episode.ask`."""

        def has_stopped(ids: list[int]) -> bool:
            return any(map(self._chat.as_text(ids).__contains__, stop))

        ruled = [string for string in stop if string.isascii() and " " not in string]
        ids = self._episode.ask(
            prompt.ids,
            prompt.role,
            demonstration=demonstration,
            legal=choices,
            stop=self._chat.stop_rule(*ruled) if ruled else None,
            has_stopped=has_stopped if stop else None,
            limit=limit,
            as_request=prompt.as_request,
        )
        reply = self._chat.read(ids, prompt.text, calls=bool(prompt.tools))
        turn = len(self._episode.turns)
        calls = [
            call._replace(id=call_id(call.id or f"call{turn:03d}{n:02d}"))
            for n, call in enumerate(reply.calls)
        ]
        self._exchanges.append((prompt, reply := reply._replace(calls=calls)))
        return reply
