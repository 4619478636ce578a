"""An agent that calls the user's functions, and is paid by the user's reward."""

import contextlib
import dataclasses
import functools
import json
from typing import Any

from credax._core.checks import InputError, check_fields, check_range
from credax._core.functions import Function, find_function
from credax._core.hashing import json_digest
from credax._core.options import Free
from credax._core.text import without_middle
from credax.data import whole_characters
from credax.tasks._chat._calls import PROBE
from credax.tasks._chat._conversation import Conversation, Prompt
from credax.tasks._chat._format import CHARACTERS_PER_TOKEN
from credax.tasks._chat._messages import Message, Reply, said
from credax.tasks._episode import Episode, NoRoom
from credax.tasks._held_out import shared
from credax.tasks._task import Spec
from credax.tasks._tools._examples import Example
from credax.tasks._tools._prompts import PromptFiles, type_name
from credax.tasks._tools._reward import Grade, Grader
from credax.tasks._tools._toolbox import Result, Toolbox


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tools(PromptFiles):
    """A chat in the model's own template, in which it may call plain Python functions.

    A reply without a call is the final answer. `docs/tools.md` describes the files and
    the functions. Each function may also be named, as `module:name` or `file.py:name`.

    Attributes:
        tools: The functions. Their signatures and docstrings are shown to the model.
        reward: `reward(answer, record)`, which is called once, when an episode ends.
        can_fork: Whether forks and replays are sound: no call affects a later one.
        system_prompt: For prompts that have none.
        max_turns: The most replies, of which the last can only answer.
        max_calls: In one reply.
        result_tokens: The results of one reply's calls share this many tokens. A longer
            one loses its middle, and counts as `cut`.
        timeout: Of one call of a tool, in seconds.
        reward_timeout: Of one call of the reward.
        concurrency: How many calls of tools and of the reward run at once.
        max_failures: The run stops once this many calls of one tool in a row raise or
            time out.
    """

    tools: tuple[str | Function, ...]
    reward: str | Function
    can_fork: bool = False
    system_prompt: str = ""
    max_turns: int = 6
    max_calls: int = 4
    result_tokens: int = 256
    timeout: Free[float] = 30.0
    reward_timeout: Free[float] = 600.0
    concurrency: Free[int] = 64
    max_failures: Free[int] = 32

    def __post_init__(self) -> None:
        check_fields(self, max_turns=1, max_calls=1, concurrency=1)
        check_fields(self, result_tokens=2 * self.max_calls, max_failures=1)
        check_range("timeout", self.timeout, 0, strict=True)
        check_range("reward_timeout", self.reward_timeout, 0, strict=True)
        if not self.tools or not isinstance(self.tools, list | tuple):
            raise InputError("tools must be a list of at least one")
        _ = self._grader
        super().__post_init__()

    @functools.cached_property
    def spec(self) -> Spec:
        rewrites = self._format.rewrites(self.system_prompt, self.schemas)
        prompt, results = self._widths
        turn = self.max_action_tokens + results
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=self.max_turns,
            max_action_tokens=self.max_action_tokens,
            max_length=prompt + self.max_turns * turn - results,
            contexts=self.max_turns * rewrites,
            num_problems=len(self._examples),
            stop=self._format.stop_rule(),
        )

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools as the model is told of them; chat templates take it as `tools`."""
        return self._toolbox.schemas

    @property
    def fingerprint(self) -> str:
        return json_digest([self._records, self.schemas], default=type_name)

    @property
    def user_functions(self) -> dict[str, Function]:
        tools = (find_function("tools", tool) for tool in self.tools)
        named = {f"the tool {tool.__name__}": tool for tool in tools}
        return {"the reward": find_function("reward", self.reward)} | named

    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        return [(self._length(self._opening(x)), x.place) for x in self._pools.both]

    @property
    def _system_prompt(self) -> str:
        return self.system_prompt

    def _play(self, episode: Episode) -> bool:
        example = self._examples[episode.problem]
        messages, chat = self._opening(example), Conversation(episode, self._format)
        episode.show(example.text)
        answer = None
        with contextlib.suppress(NoRoom):
            for turn in range(1, self.max_turns + 1):
                prompt = chat.prompt(messages, tools=self.schemas)
                script = functools.partial(self._demonstration, episode, prompt.text)
                reply = self._within_limit(
                    chat.ask(prompt, demonstration=script), prompt
                )
                messages += [reply.as_message()] * bool(reply.ids)
                if reply.ids and not (reply.calls or reply.error):
                    answer = reply.answer
                messages += self._respond(episode, reply, turn < self.max_turns)
                if answer is not None:
                    break
        if not episode.turns:
            raise NoRoom("its prompt fills the model's context")
        grade = self._grade(episode, answer or "", messages)
        episode.report(
            grade.reward, {"success": grade.success, "answered": answer is not None}
        )
        return answer is not None

    def _within_limit(self, reply: Reply, prompt: Prompt) -> Reply:
        most = self.max_calls if self._format.makes_several_calls else 1
        if len(reply.calls) <= most:
            return reply
        error = f"make at most {most} call{'s' * (most > 1)} at once"
        return self._format.read(reply.ids, prompt.text)._replace(error=error)

    def _respond(self, episode: Episode, reply: Reply, goes_on: bool) -> list[Message]:
        """Makes a reply's calls, and reports the turn."""
        calls = reply.calls if goes_on else []
        request = episode.luck.tobytes(), json.dumps([call[:2] for call in calls])
        [results] = self._recording.get([request], lambda _: [self._run(calls)])
        texts = self._fitted([result.text or "(empty)" for result in results])
        told = [
            said("tool", text) | {"tool_call_id": call.id}
            for call, text in zip(calls, texts, strict=True)
        ]
        if reply.error and goes_on:
            told = [self._format.rejection(Result.error(reply.error).text)]
        info = {
            "success": 0.0,
            "answered": False,
            "eligible": bool(calls),
            "calls": len(calls),
            "tool_errors": sum(result.failed for result in results),
            "malformed": bool(reply.error),
            "cut": sum(
                x.text not in (y, "") for x, y in zip(results, texts, strict=True)
            ),
        }
        episode.report(0.0, info)
        episode.show("\n".join(message["content"] for message in told))
        return told

    def _run(self, calls: Any) -> list[Result]:
        longest = 2 * CHARACTERS_PER_TOKEN * self.result_tokens
        return [
            x._replace(text=whole_characters(without_middle(x.text, longest)))
            for x in (self._toolbox.run(calls) if calls else [])
        ]

    def _fitted(self, texts: list[str]) -> list[str]:
        """What the short ones leave of their share goes to the longer."""
        lengths, room = [len(self.encode(text)) for text in texts], self.result_tokens
        for place, index in enumerate(
            sorted(range(len(texts)), key=lengths.__getitem__)
        ):
            share = room // (len(texts) - place)
            texts[index] = self._format.shortened(texts[index], share)
            room -= min(lengths[index], share)
        return texts

    def _grade(self, episode: Episode, answer: str, messages: list[Message]) -> Grade:
        def grade(_: Any) -> list[Grade]:
            with self._toolbox.slots:
                record = self._examples[episode.problem].record
                return [self._grader(answer, record, messages)]

        request = episode.luck.tobytes(), episode.problem, json_digest(messages)
        return self._recording.get([request], grade)[0]

    def _after_batch(self) -> None:
        self._toolbox.check()

    def _opening(self, example: Example) -> list[Message]:
        lacking = self.system_prompt and example.prompt[0]["role"] != "system"
        return [said("system", self.system_prompt)] * bool(lacking) + example.prompt

    def _length(self, messages: list[Message]) -> int:
        return len(self._format.encode(self._format.render(messages, self.schemas)))

    @property
    def _remedies(self) -> dict[str, str]:
        fork = "set task_options.can_fork if no tool call affects a later one"
        return super()._remedies | {"fork": fork}

    @shared
    def _widths(self) -> tuple[int, int]:
        """Returns the tokens of the longest prompt, and of all after a reply."""
        call = [said("user", ""), Reply("", [PROBE]).as_message()]
        result = said("tool", "") | {"tool_call_id": PROBE.id}
        frame = self._length([*call, result]) - self._length(call) + 2
        return max(self.prompt_lengths)[0], self.max_calls * frame + self.result_tokens

    @shared
    def _toolbox(self) -> Toolbox:
        functions = [find_function("tools", tool) for tool in self.tools]
        return Toolbox(functions, self.timeout, self.concurrency, self.max_failures)

    @shared
    def _grader(self) -> Grader:
        return Grader(find_function("reward", self.reward), self.reward_timeout)
