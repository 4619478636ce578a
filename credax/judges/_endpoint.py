"""A judge behind any server that speaks OpenAI's chat protocol."""

import concurrent.futures
import dataclasses
import functools
import os
import re
import urllib.parse
from collections.abc import Generator
from types import ModuleType
from typing import Any

from credax._core.checks import InputError, check_fields, check_range, check_url
from credax._core.environment import import_extra
from credax.judges._language_model import LanguageModelJudge, Reply
from credax.judges._replies import find_option, verdict_format

_USUAL_VARIABLE = "OPENAI_API_KEY"
_OPENAI = re.compile(r"([a-z]+\.)?api\.openai\.com(:443)?")
# The client fills these from the environment.
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")
# Tokenizers split text at least this finely before they merge anything.
_PIECES = re.compile(r"[^\w\s]?[^\W\d]{1,12}|\d{1,3}|[^\w\s]+")
_SMALLEST_CONTEXT, _USUAL_CONTEXTS = 256, {2**n for n in range(11, 18)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpenAIJudge(LanguageModelJudge):
    """Asks a chat endpoint about each turn, through the `openai` client.

    Attributes:
        url: The API's base, such as `http://localhost:8080/v1`.
        model: The server's name for the model.
        key_variable: The environment variable that holds the key, if one is needed.
            `OPENAI_API_KEY` is sent to OpenAI alone.
        temperature: None leaves it to the server, as reasoning models require.
        max_tokens: The longest reply, reasoning included. None leaves it to the server.
        constrain: Whether the server must hold the reply to the options, by a schema.
        extra_body: Further fields for each request.
        concurrency: How many calls run at once.
        timeout: Of one attempt, in seconds.
        retries: After a time-out, a lost connection, a rate limit or a server's error.
        max_failures: It raises once so many of the last twice as many calls have
            failed.
        cache_dir: Where verdicts are kept; by default `$CREDAX_CACHE`, or else
            `~/.cache/credax`.
    """

    url: str
    key_variable: str = _USUAL_VARIABLE
    temperature: float | None = None
    max_tokens: int | None = None
    constrain: bool = False
    extra_body: dict[str, Any] = dataclasses.field(default_factory=dict)
    concurrency: int = 16
    timeout: float = 300.0
    retries: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url("url", self.url)
        # Not repeated in the message, since it may be the key itself.
        if self.key_variable not in (_USUAL_VARIABLE, *os.environ):
            raise InputError(
                "key_variable must be the name of an environment variable that is set"
            )
        check_fields(self, concurrency=1, retries=0)
        if self.max_tokens is not None:
            check_fields(self, max_tokens=1)
        check_range("timeout", self.timeout, 0, strict=True)

    def check_connection(self) -> None:
        [reply] = self._ask(["Reply with one word: yes"], ("no", "yes"))
        if reply.failure in ("errors", "timed_out"):
            raise InputError(f"cannot use the judge, because {reply.detail}")
        self._served[:] = [reply.model]

    @property
    def _identity(self) -> object:
        return [self.url, self._request, self.constrain, self._served]

    @functools.cached_property
    def _served(self) -> list[str]:
        """The model that answered the trial. Some servers take any name for theirs."""
        return []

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
    def _is_openai(self) -> bool:
        parts = urllib.parse.urlsplit(self.url)
        return parts.scheme == "https" and bool(_OPENAI.fullmatch(parts.netloc.lower()))

    @property
    def _key(self) -> str:
        is_kept_back = self.key_variable == _USUAL_VARIABLE and not self._is_openai
        return "" if is_kept_back else os.environ.get(self.key_variable, "").strip()

    def _ask(
        self, prompts: list[str], options: tuple[str, ...]
    ) -> Generator[Reply, None, None]:
        openai = import_extra("openai", "openai")
        key, unsent = self._key, () if self._is_openai else _ACCOUNT_HEADERS
        client = openai.OpenAI(
            base_url=self.url,
            api_key=key or "none",
            default_headers=dict.fromkeys(unsent, openai.Omit()),
            timeout=self.timeout,
            max_retries=self.retries,
        )
        call = functools.partial(self._call, openai, client, options)
        with client, concurrent.futures.ThreadPoolExecutor(self.concurrency) as pool:
            try:
                for reply in pool.map(call, prompts):
                    # A server may repeat the key that it refuses.
                    detail = reply.detail.replace(key, "<key>") if key else reply.detail
                    yield reply._replace(detail=detail[:400])
            finally:
                pool.shutdown(cancel_futures=True)

    def _call(
        self, openai: ModuleType, client: Any, options: tuple[str, ...], prompt: str
    ) -> Reply:
        request = self._request | {"messages": [{"role": "user", "content": prompt}]}
        if self.constrain:
            request["response_format"] = verdict_format(options)
        try:
            completion = client.chat.completions.create(**request)
            model = str(completion.model)
            return _read(completion, prompt, options)._replace(model=model)
        except openai.APITimeoutError:
            detail = f"{self.url} did not answer in {self.timeout:g} s"
            return Reply(failure="timed_out", detail=detail)
        except openai.APIError as error:
            failure = "refused" if error.code == "content_filter" else "errors"
            status = getattr(error, "status_code", "no answer")
            advice = ""
            if status in (401, 403) and not (self._key or self._is_openai):
                advice = (
                    " (no key was sent: put this server's in a variable other than "
                    f"{_USUAL_VARIABLE}, and name that as judge_options.key_variable)"
                )
            detail = (
                f"{self.url} gave {status}{advice}: {error.body or error.__cause__!r}"
            )
            return Reply(failure=failure, detail=detail)
        except (AttributeError, LookupError, TypeError, ValueError):
            # The client does not check that a response has the protocol's shape.
            detail = f"what {self.url} sent is no chat completion"
            return Reply(failure="errors", detail=detail)


def _read(completion: Any, prompt: str, options: tuple[str, ...]) -> Reply:
    [first, *_] = completion.choices
    tokens, read = (
        int(getattr(completion.usage, name, 0) or 0)
        for name in ("total_tokens", "prompt_tokens")
    )
    if first.message.refusal or first.finish_reason == "content_filter":
        return Reply(0, tokens, "refused", f"it refused: {first.message.refusal!r}")
    if _was_cut(prompt, read):
        detail = (
            f"the server read only {read:,} tokens of a longer prompt; raise its "
            "context length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
        )
        return Reply(0, tokens, "errors", detail)
    if first.finish_reason == "length":  # What came may be a thought, and no verdict.
        detail = "a reply ran out of tokens; raise judge_options.max_tokens"
        return Reply(0, tokens, "malformed", detail)
    if (choice := find_option(first.message.content or "", options)) is not None:
        return Reply(choice, tokens)
    detail = (
        f"a reply was none of {', '.join(options)} (set judge_options.constrain): "
        f"{first.message.content!r}"
    )
    return Reply(0, tokens, "malformed", detail)


def _was_cut(prompt: str, read: int) -> bool:
    """Whether the prompt must have more tokens than the server says that it read.

    The closer bound serves where the count is also a round size, as a context's is.
    Few prompts have just a context's usual size by chance.
    """
    if {read, read + 1} & _USUAL_CONTEXTS:
        return True
    is_round = -read % _SMALLEST_CONTEXT <= 1
    least = len(_PIECES.findall(prompt) if is_round else prompt.split())
    return _SMALLEST_CONTEXT - 1 <= read < least
