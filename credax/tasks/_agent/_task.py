"""Runs a user's agent function, and answers its calls with the policy."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import queue
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax._core.environment import import_extra
from credax._core.functions import Fault, Function, Worker, call_function, find_function
from credax._core.hashing import json_digest
from credax._core.options import Free
from credax.tasks._agent._completions import Completion
from credax.tasks._agent._server import Incoming, Line, Response, open_line
from credax.tasks._chat._conversation import Conversation, Prompt
from credax.tasks._episode import Episode, NoRoom
from credax.tasks._generators import own_generators, redirect_generators
from credax.tasks._held_out import shared
from credax.tasks._task import Spec
from credax.tasks._tools._prompts import PromptFiles, type_name
from credax.tasks._tools._reward import Grade

_FACTS = ("success", "answered", "eligible", "searched", "malformed", "cut_off")
_USUAL_PROMPT = 2048  # Tokens, for the estimate of memory.
_MOST_REFUSALS = 256  # After which an agent that keeps calling has hung.
_PATIENCE = 60.0  # Seconds that a replay waits for the call that was next.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(PromptFiles):
    """Your own agent or team, as a function that calls the policy with OpenAI's client.

    Each chat completion is a turn. `docs/agents.md` describes the function.

    Attributes:
        run: `run(client, record)`, plain or `async`, plays an episode and returns its
            reward. It may also be named, as `module:name` or `file.py:name`.
        roles: The names that `model=` may give. Without any there is one role.
        can_fork: Whether forks and replays are sound: given the same replies, the
            function makes the same calls again, and running it twice does no harm.
        max_turns: The most calls in an episode, by all roles. More get an error.
        timeout: The seconds that the function may take between two calls.
        retries: How often an episode starts again, if it raises or times out.
        concurrency: How many episodes run at once.
    """

    run: str | Function
    roles: tuple[str, ...] = ()
    can_fork: bool = False
    max_turns: int = 10
    timeout: Free[float] = 600.0
    retries: Free[int] = 3
    concurrency: Free[int] = 256

    def __post_init__(self) -> None:
        import_extra("openai", "openai")
        check_fields(self, max_turns=1, retries=0, concurrency=1)
        check_range("timeout", self.timeout, 0, strict=True)
        if isinstance(self.roles, str) or len(set(self.roles)) < len(self.roles):
            raise InputError(f"roles must list distinct names, got {self.roles!r:.80}")
        try:
            (signature := inspect.signature(self._function)).bind(None, {})
        except TypeError as error:
            raise InputError(
                f"run must take (client, record); it takes {signature}"
            ) from error
        super().__post_init__()

    @functools.cached_property
    def spec(self) -> Spec:
        length = _USUAL_PROMPT + self.max_turns * self.max_action_tokens
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=self.max_turns,
            max_action_tokens=self.max_action_tokens,
            max_length=min(length, self._room),
            roles=tuple(range(len(self.role_names))),
            contexts=self.max_turns,
            num_problems=len(self._examples),
            stop=self._format.stop_rule(),
        )

    @property
    def role_names(self) -> list[str]:
        return list(self.roles) or ["agent"]

    @property
    def fingerprint(self) -> str:
        return json_digest(self._records, default=type_name)

    @property
    def user_functions(self) -> dict[str, Function]:
        return {"the agent": self._function}

    def _play(self, episode: Episode) -> bool:
        example, chat = (
            self._examples[episode.problem],
            Conversation(episode, self._format),
        )
        about, refusals = f"on the prompt {example.text!r:.80}", list[NoRoom]()
        episode.show(example.text)
        with open_line() as line:
            result = self._start(line, episode, copy.deepcopy(example.record))
            for incoming, completion, prompt in self._calls(line, episode, chat):
                try:
                    response = self._complete(episode, chat, completion, prompt)
                except NoRoom as limit:
                    if len(refusals) == _MOST_REFUSALS:
                        raise Fault(
                            f"the agent keeps calling, though {limit}"
                        ) from limit
                    refusals.append(limit)
                    code = "context_length_exceeded" * episode.is_full
                    response = Response.refusal(400, str(limit), code)
                incoming.response.set_result(response)
        try:
            grade = Grade.of(result.result(), "the agent", about)
        except Fault as fault:
            story = "".join(traceback.format_exception(fault))
            if not refusals or str(refusals[-1]) not in story:
                hint = "; only an async def gets an async client" * (
                    "'await'" in str(fault)
                )
                raise Fault(f"{fault}, {about}{hint}") from fault
            if not episode.turns:
                raise refusals[-1] from fault
            grade = Grade()  # It ran into the task's limit, and is truncated.
        was_cut = episode.is_full or (refusals and len(episode.turns) == self.max_turns)
        self._conclude(episode, grade, is_finished=not was_cut)
        return not was_cut

    def _start(
        self, line: Line, episode: Episode, record: dict[str, Any]
    ) -> Future[Any]:
        run = self._function
        forms = run, inspect.unwrap(run), type(run).__call__
        client = line.client(is_async=any(map(inspect.iscoroutinefunction, forms)))
        seeded = own_generators(int(episode.reset_key[-1]))
        with seeded if self.can_fork else contextlib.nullcontext():
            worker = Worker(self.timeout, "task_options.timeout")
            result = worker.submit(lambda: call_function(run, client, record))
        result.add_done_callback(line.inbox.put)
        return result

    def _calls(
        self, line: Line, episode: Episode, chat: Conversation
    ) -> Iterator[tuple[Incoming, Completion, Prompt]]:
        """Yields the agent's calls. A replay keeps the old order of parallel calls."""
        waiting: list[tuple[Incoming, Completion, Prompt]] = []
        while True:
            due = [x for x in waiting if episode.is_expected(x[2].ids, x[2].role)]
            if not due:
                try:
                    new = line.inbox.get(
                        timeout=min(_PATIENCE, self.timeout)
                        if waiting
                        else self.timeout
                    )
                except queue.Empty:
                    if not (due := waiting):
                        late = f"the agent took over {self.timeout:g} seconds"
                        raise Fault(f"{late}; see task_options.timeout") from None
                else:
                    if not isinstance(new, Incoming):
                        return
                    completion = Completion.of(new)
                    waiting.append((new, completion, self._prompt(chat, completion)))
                    continue
            waiting.remove(call := due[0])
            yield call

    def _prompt(self, chat: Conversation, completion: Completion) -> Prompt:
        name = completion.body.model
        if self.roles:
            check_choice("model in the agent's request", name, self.roles)
        role = self.roles.index(name) if self.roles else 0
        return chat.prompt(completion.messages, role=role, tools=completion.tools)

    def _complete(
        self,
        episode: Episode,
        chat: Conversation,
        completion: Completion,
        prompt: Prompt,
    ) -> Response:
        completion.say_what_is_ignored(self._said, self.max_action_tokens)
        if episode.turns:
            episode.show(completion.news)
        replies = []
        for _ in range(completion.body.n or 1):
            reply = chat.ask(
                prompt,
                demonstration=functools.partial(
                    self._demonstration, episode, prompt.text
                ),
                stop=completion.stops,
                limit=completion.limit,
            )
            has_too_many = len(reply.calls) > 1 and (
                completion.body.parallel_tool_calls is False
                or not self._format.makes_several_calls
            )
            is_full = len(reply.ids) == self.max_action_tokens
            facts = dict.fromkeys(_FACTS, False) | {
                "searched": bool(reply.calls or reply.error),
                "malformed": bool(reply.error) or reply.is_thinking or has_too_many,
                "cut_off": is_full and not reply.is_closed,
            }
            episode.report(0.0, facts | {"success": 0.0})
            replies.append(
                reply._replace(calls=reply.calls[:1]) if has_too_many else reply
            )
        return completion.response(replies, len(prompt.ids), self.max_action_tokens)

    def _conclude(self, episode: Episode, grade: Grade, *, is_finished: bool) -> None:
        if not episode.turns:  # The reward needs a turn, although nothing was sampled.
            episode.act(0, limit=0)
            episode.report(0.0, dict.fromkeys(_FACTS, False))
        # A method can take out only the turns that the answer's context holds.
        held = set(episode.contexts[episode.turns[-1].context].turn)
        for number, turn in enumerate(episode.turns[:-1]):
            turn.info["eligible"] = number in held
        episode.report(
            grade.reward, {"success": grade.success, "answered": is_finished}
        )

    @property
    def _retries(self) -> int:
        return self.retries

    @property
    def _at_once(self) -> int:
        return self.concurrency

    @property
    def _remedies(self) -> dict[str, str]:
        fork = (
            "set task_options.can_fork if the agent repeats itself on the same replies"
        )
        return super()._remedies | {"fork": fork}

    @functools.cached_property
    def _fact_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(_FACTS, ())

    @property
    def _prepare(self) -> Function:
        """An agent writes its own prompts, so a record needs one only as its name."""
        own = super()._prepare

        def prepare(record: dict[str, Any]) -> Any:
            if not isinstance(more := call_function(own, record) if own else {}, dict):
                return more
            rest = {k: x for k, x in (record | more).items() if k != "answer"}
            name = rest.get("question") or json.dumps(rest, default=type_name)
            return more if "prompt" in rest else more | {"prompt": name}

        return prepare

    @shared
    def _function(self) -> Function:
        function = find_function("run", self.run)
        if self.can_fork:
            redirect_generators(function)
        return function

    @shared
    def _said(self) -> dict[str, object]:
        return {}
