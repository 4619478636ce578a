"""A judge behind any server that speaks OpenAI's chat protocol."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_fields
from credax._core.environment import import_extra
from credax._core.options import Free
from credax.judges._judge import Criterion, Verdicts
from credax.judges._language_model import LanguageModelJudge, Reply, counted
from credax.judges._prompts import turns_of
from credax.judges._replies import (
    find_option,
    find_written,
    finding_format,
    last_object,
    schema_format,
    verdict_format,
)
from credax.judges._server import ChatServer
from credax.judges._writing import F, Form, Writing, as_bytes
from credax.tasks import Task, turn_text
from credax.trajectory import Trajectory

# Tokenizers split text at least this finely before they merge anything.
_PIECES = re.compile(r"[^\w\s]?[^\W\d]{1,12}|\d{1,3}|[^\w\s]+")
_SMALLEST_CONTEXT, _USUAL_CONTEXTS = 256, {2**n for n in range(11, 18)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpenAIJudge(ChatServer, LanguageModelJudge):
    """Asks a chat endpoint about each turn, through the `openai` client.

    Attributes:
        constrain: Whether the server must hold the reply to the options, by a schema.
        concurrency: How many calls run at once.
        max_failures: It raises once N of the last 2 N calls have
            failed.
        cache_dir: Where verdicts are kept; by default `$CREDAX_CACHE`, or else
            `~/.cache/credax`.
    """

    constrain: Free[bool] = False
    concurrency: Free[int] = 16

    def __post_init__(self) -> None:
        LanguageModelJudge.__post_init__(self)
        ChatServer.__post_init__(self)
        check_fields(self, concurrency=1)

    def decide(
        self,
        key: jax.Array,
        task: Task,
        trajectory: Trajectory,
        criterion: Criterion,
        where: jax.Array,
    ) -> Verdicts:
        if isinstance(criterion, Writing):
            return self._written(task, trajectory, criterion, np.asarray(where))
        return super().decide(key, task, trajectory, criterion, where)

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
    def _key_option(self) -> str:
        return "judge_options.key_variable"

    def _ask(
        self, prompts: list[str], options: tuple[str, ...]
    ) -> Generator[Reply, None, None]:
        read = functools.partial(_verdict, options)
        return self._each(prompts, verdict_format(options), read)

    def _written(
        self, task: Task, trajectory: Trajectory, writing: Writing, where: np.ndarray
    ) -> Verdicts:
        """Nothing is cached, since the replies are text."""
        replies: list[Reply] = []

        def write(prompts: list[str], form: type[F]) -> list[F | None]:
            schema, start = form.model_json_schema(), len(replies)
            ending = f"\nEnd with a JSON object of this schema: {json.dumps(schema)}"
            answers = self._each(
                [prompt + ending for prompt in prompts],
                schema_format(form.__name__, schema),
                functools.partial(_filled, form),
            )
            with contextlib.closing(answers):
                for reply in answers:
                    replies.append(reply)
                    self._watch(reply)
            return [last_object(reply.reason, form) for reply in replies[start:]]

        on_host = jax.device_get(trajectory)
        groups = [
            [
                {
                    "task": turn_text(task, x, -1, action=False),
                    "turns": turns_of(task, x),
                }
                for x in (on_host[b, g] for g in range(where.shape[1]))
            ]
            for b in range(len(where))
        ]
        texts = writing.work(write, groups, where)
        return Verdicts(
            choice=jnp.zeros(where.shape, jnp.int32),
            failed=jnp.zeros(where.shape, bool),
            tokens=sum(reply.tokens for reply in replies),
            counts=counted(replies),
            written=as_bytes(texts, writing.width),
        )

    def _each(
        self, prompts: list[str], form: dict[str, object], read: Callable[[str], Reply]
    ) -> Generator[Reply, None, None]:
        openai, client = import_extra("openai", "openai"), self._client()
        call = functools.partial(self._call, openai, client, form, read)
        with client, concurrent.futures.ThreadPoolExecutor(self.concurrency) as pool:
            try:
                for reply in pool.map(call, prompts):
                    yield reply._replace(detail=self._without_key(reply.detail))
            finally:
                pool.shutdown(cancel_futures=True)

    def _name_step(self, prompt: str, steps: list[int]) -> Reply:
        """One of `steps` as the choice. It is not cached, since its reason is text."""
        openai, read = import_extra("openai", "openai"), functools.partial(_step, steps)
        with self._client() as client:
            reply = self._call(openai, client, finding_format(steps), read, prompt)
        detail, reason = map(self._without_key, (reply.detail, reply.reason))
        return reply._replace(detail=detail, reason=reason)

    def _call(
        self,
        openai: ModuleType,
        client: Any,
        form: dict[str, object],
        read: Callable[[str], Reply],
        prompt: str,
    ) -> Reply:
        request = self._request
        if self.constrain:
            request["response_format"] = form

        def ask(text: str) -> Any:
            messages = [{"role": "user", "content": text}]
            return client.chat.completions.create(**request, messages=messages)

        try:
            completion = ask(prompt)
            was_cut = _was_cut(prompt, _count(completion, "prompt_tokens"), ask)
            return _read(completion, was_cut, read)._replace(
                model=str(completion.model)
            )
        except openai.APITimeoutError:
            detail = f"{self.url} did not answer in {self.timeout:g} s"
            return Reply(failure="timed_out", detail=detail)
        except openai.APIError as error:
            failure = "refused" if error.code == "content_filter" else "errors"
            return Reply(failure=failure, detail=self._described(error))
        except (AttributeError, LookupError, TypeError, ValueError):
            return Reply(failure="errors", detail=self._no_completion)


def _count(completion: Any, name: str) -> int:
    return int(getattr(completion.usage, name, 0) or 0)


def _read(completion: Any, was_cut: bool, parse: Callable[[str], Reply]) -> Reply:
    [first, *_] = completion.choices
    tokens, read = (_count(completion, x) for x in ("total_tokens", "prompt_tokens"))
    if first.message.refusal or first.finish_reason == "content_filter":
        return Reply(0, tokens, "refused", f"it refused: {first.message.refusal!r}")
    if was_cut:
        detail = (
            f"the server read only {read:,} tokens of a longer prompt; raise its "
            "context length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
        )
        return Reply(0, tokens, "errors", detail)
    if first.finish_reason == "length":  # What came may be a thought, and no verdict.
        detail = "a reply ran out of tokens; raise judge_options.max_tokens"
        return Reply(0, tokens, "malformed", detail)
    return parse(first.message.content or "")._replace(tokens=tokens)


def _verdict(options: tuple[str, ...], text: str) -> Reply:
    if (choice := find_option(text, options)) is not None:
        return Reply(choice)
    detail = (
        f"a reply was none of {', '.join(options)} (set judge_options.constrain): "
        f"{text!r}"
    )
    return Reply(failure="malformed", detail=detail)


def _filled(form: type[Form], text: str) -> Reply:
    if last_object(text, form) is not None:
        return Reply(reason=text)
    detail = (
        f"a reply was not in the asked form (set judge_options.constrain): {text!r}"
    )
    return Reply(failure="malformed", detail=detail)


def _step(steps: list[int], text: str) -> Reply:
    if (found := find_written(text)) is None:
        fault = "did not end with a step, a reason and a confidence from 0 to 1"
    elif found.step not in steps:
        fault = f"named step {found.step}, which it was not offered"
    else:
        reason = " ".join(found.reason.split())
        return Reply(found.step, probability=found.confidence, reason=reason)
    detail = f"a reply {fault} (set judge_options.constrain): {text!r}"
    return Reply(failure="malformed", detail=detail)


def _was_cut(prompt: str, read: int, ask: Callable[[str], Any]) -> bool:
    """Whether the prompt has more tokens than the server says that it read.

    The closer bound serves where the count is also a round size, as a context's is.
    At a context's usual size, only a longer prompt shows whether it was chance.
    """
    is_round = -read % _SMALLEST_CONTEXT <= 1
    least = len(_PIECES.findall(prompt) if is_round else prompt.split())
    if _SMALLEST_CONTEXT - 1 <= read < least:
        return True
    if not {read, read + 1} & _USUAL_CONTEXTS:
        return False
    return _count(ask(prompt + "\n." * 8), "prompt_tokens") <= read + 1
