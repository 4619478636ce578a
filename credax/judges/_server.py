"""An OpenAI-compatible chat server, and which key it may be sent."""

import dataclasses
import os
import re
import urllib.parse
from typing import Any

from credax._core.checks import InputError, check_fields, check_range, check_url
from credax._core.environment import import_extra
from credax._core.options import Free

_USUAL_VARIABLE = "OPENAI_API_KEY"
_OPENAI = re.compile(r"([a-z]+\.)?api\.openai\.com(:443)?")
# The client fills these from the environment.
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatServer:
    """Where to send chat requests, through the `openai` client.

    Attributes:
        url: The API's base, such as `http://localhost:8080/v1`.
        model: The server's name for the model.
        key_variable: The environment variable that holds the key, if one is needed.
            `OPENAI_API_KEY` is sent to OpenAI alone.
        temperature: None leaves it to the server, as reasoning models require.
        max_tokens: The longest reply, reasoning included. None leaves it to the server.
        extra_body: Further fields for each request.
        timeout: Of one attempt, in seconds.
        retries: After a time-out, a lost connection, a rate limit or a server's error.
    """

    model: str
    url: Free[str]
    key_variable: Free[str] = _USUAL_VARIABLE
    temperature: float | None = None
    max_tokens: Free[int | None] = None
    extra_body: dict[str, Any] = dataclasses.field(default_factory=dict)
    timeout: Free[float] = 300.0
    retries: Free[int] = 2

    def __post_init__(self) -> None:
        check_url("url", self.url)
        # Not repeated in the message, since it may be the key itself.
        if self.key_variable not in (_USUAL_VARIABLE, *os.environ):
            raise InputError(
                "key_variable must be the name of an environment variable that is set"
            )
        check_fields(self, retries=0)
        if self.max_tokens is not None:
            check_fields(self, max_tokens=1)
        check_range("timeout", self.timeout, 0, strict=True)

    def reply(self, **request: Any) -> dict[str, Any]:
        """The assistant's message, for a request's `messages` and any `tools`."""
        openai = import_extra("openai", "openai")
        try:
            with self._client() as client:
                completion = client.chat.completions.create(**self._request, **request)
            return dict(completion.choices[0].message.to_dict())
        except openai.APIError as error:
            raise InputError(self._without_key(self._described(error))) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise InputError(self._no_completion) from None

    @property
    def _request(self) -> dict[str, Any]:
        fields = {
            "model": self.model,
            "temperature": self.temperature,
            "max_completion_tokens": self.max_tokens,
            "extra_body": self.extra_body,
        }
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def _no_completion(self) -> str:
        """The client does not check that a response has the protocol's shape."""
        return f"what {self.url} sent is no chat completion"

    @property
    def _is_openai(self) -> bool:
        parts = urllib.parse.urlsplit(self.url)
        return parts.scheme == "https" and bool(_OPENAI.fullmatch(parts.netloc.lower()))

    @property
    def _key(self) -> str:
        is_kept_back = self.key_variable == _USUAL_VARIABLE and not self._is_openai
        return "" if is_kept_back else os.environ.get(self.key_variable, "").strip()

    def _client(self) -> Any:
        openai = import_extra("openai", "openai")
        unsent = () if self._is_openai else _ACCOUNT_HEADERS
        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            default_headers=dict.fromkeys(unsent, openai.Omit()),
            timeout=self.timeout,
            max_retries=self.retries,
        )

    def _described(self, error: Any) -> str:
        status, advice = getattr(error, "status_code", "no answer"), ""
        if status in (401, 403) and not (self._key or self._is_openai):
            advice = (
                " (no key was sent: put this server's in a variable other than "
                f"{_USUAL_VARIABLE}, and name that as {self._key_option})"
            )
        return f"{self.url} gave {status}{advice}: {error.body or error.__cause__!r}"

    @property
    def _key_option(self) -> str:
        return "key_variable"

    def _without_key(self, text: str) -> str:
        """A server may repeat the key that it refuses."""
        return (text.replace(self._key, "<key>") if self._key else text)[:400]
