"""The task that plays a user's environment."""

import collections
import contextlib
import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from credax._core.checks import InputError
from credax._core.functions import Function, find_function
from credax._core.hashing import content_digest
from credax.models import Choices
from credax.tasks._chat._conversation import Conversation
from credax.tasks._chat._messages import Message, Reply, said
from credax.tasks._env._environments import Environments, Session
from credax.tasks._env._options import EnvOptions
from credax.tasks._env._outcomes import SUCCESS, Outcome
from credax.tasks._env._transcripts import Playback
from credax.tasks._episode import Episode
from credax.tasks._generators import redirect_generators
from credax.tasks._held_out import shared
from credax.tasks._inspection import advice_of
from credax.tasks._program import Position
from credax.trajectory import Tokens, Trajectory, texts_of

Listed = tuple[Choices, dict[tuple[int, ...], str]]  # With each action by its tokens.

_SEEDS = 2**30
_HINT_TOKENS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class Env(EnvOptions):
    """Any environment with `reset(seed=...)` and `step(text)`, as in Gymnasium.

    Success is `info["success"]`, `"is_success"` or `"won"`, or else the return. GiGPO
    takes `info["state"]` for the state, or else the observation. Success is also
    reported for each `info["task_type"]` that `reset` gives. Forks start from the
    environment's own `copy()`, `clone()` or `__deepcopy__`, if it has one.
    """

    @functools.cached_property
    def for_warm_start(self) -> Self:
        if not self._transcripts:
            return self
        return dataclasses.replace(
            self,
            make=functools.partial(Playback, self._transcripts),
            make_options={},
            train_seeds=len(self._transcripts),
            admissible=False,
            facts=(),
            expert=None,
            demonstration_files=(),
        )

    def hint(self, state: Position, guide: Trajectory) -> Tokens:
        """The guide's actions, without its reasoning, before the first observation."""
        replies = zip(*guide.actions(self._sizes.reply)[0], strict=True)
        written = filter(None, (Tokens(*reply).tolist() for reply in replies))
        actions = (self._action(self._format.read(ids))[0] for ids in written)
        advice = f"These actions have solved this task: {'; '.join(actions)}"
        advice = self.decode(self.encode(advice_of(guide) or advice)[:_HINT_TOKENS])
        first = said("user", f"{advice}\n\n{texts_of(guide.texts)[0]}")
        ids = self._format.encode(self._format.render([*self._system, first]))
        return Tokens.of(ids, len(self._bare_prompt[1]) + self._hint_room)

    def kind(self, problem: int) -> str:
        return self._types.get(problem, "")

    def origin(self, episode: Trajectory) -> dict[str, Any]:
        return {
            "seed": self._seed(jax.random.key_data(episode.reset_key), episode.problem)
        }

    def start_of(self, record: Mapping[str, Any], prompt: str) -> tuple[Self, int]:
        if type(seed := record.get("seed")) is not int or not 0 <= seed < 2**31:
            raise InputError(
                f"a record needs the 'seed' of its reset, got {seed!r:.40}"
            )
        return self.held_out if seed < self.eval_seeds else self._by_seed, seed

    def written(self, message: Mapping[str, Any]) -> list[int]:
        reply = Reply(str(message.get("content") or "").strip())
        return self._format.write(reply, self._bare_prompt[0])

    def check_connection(self) -> None:
        for task in (self, self.held_out):
            task.reset(jax.random.key(0), jax.numpy.int32(0))

    def close_environments(self) -> None:
        """Closes every environment. Playing again makes new ones."""
        with contextlib.ExitStack() as each:
            for task in (self, self.held_out, self.for_warm_start, self._by_seed):
                each.callback(task._environments.close_all)

    def _play(self, episode: Episode) -> bool:
        seed = self._seed(episode.reset_key, episode.problem)
        with self._environments.session(episode, seed) as env:
            now, success, earned = env.reset(), 0.0, 0.0
            if self._training and (kind := now.info.get("task_type")):
                self._types[seed] = str(kind)
            episode.show(opening := self._seen(now))
            turns = collections.deque[Message](maxlen=2 * self.keep_turns or None)
            chat = Conversation(episode, self._format)
            episode.is_memoryless = not self.history
            for _ in range(self._sizes.turns):
                before = now
                tried = self._try_each(episode, env, now, success)
                messages = [*self._system, said("user", opening), *turns]
                reply, action, malformed = self._ask(chat, messages, env, now)
                acted = action is not None
                if action is not None:
                    episode.show(seen := self._seen(now := env.step(action)))
                    turns += [reply.as_message(), said("user", seen)]
                    if not self.history or now.info.get("new_context"):
                        opening = seen
                        turns.clear()
                earned += acted * now.reward
                gained = (
                    self._success(now, success if self.sparse else earned) - success
                )
                success += gained
                info = {name: acted * now.fact(name) for name in self._facts} | {
                    "success": gained,
                    "malformed": malformed,
                    "cut": acted and seen != now.text,
                    # With an axis, since a scalar would be logged.
                    "state_id": [before.state],
                    "next_state_id": [now.state],
                    "action_id": [content_digest(action)],
                }
                episode.report(
                    gained if self.sparse else acted * now.reward, info | tried
                )
                if now.terminated or now.truncated:
                    break
        return now.terminated

    def _ask(
        self, chat: Conversation, messages: list[Message], env: Session, now: Outcome
    ) -> tuple[Reply, str | None, bool]:
        """The reply, its action if it has one, and whether it is malformed."""
        choices, listed = self._listed(now.actions) if self.admissible else (None, {})

        def demonstration(key: Any) -> list[int]:
            if not self.expert:
                return self._tokens(env.call("expert_action"))
            expert = find_function("expert", self.expert)
            return self._tokens(env.call(expert, now.text, now.info))

        prompt = chat.prompt(messages)
        reply = chat.ask(prompt, demonstration=demonstration, choices=choices)
        if (ids := tuple(reply.ids)) in listed:
            return reply, listed[ids], False
        # A silenced turn is empty, and a full context can cut a listed action off.
        if not ids or (choices and len(choices.open_after(ids))):
            return reply, None, False
        return reply, *self._action(reply, verbatim="verbatim" in now.info)

    def _try_each(
        self, episode: Episode, env: Session, now: Outcome, success: float
    ) -> dict[str, Any]:
        """Finds where each listed action leads, once for a group, if wanted."""
        if "lookahead" not in episode.wants:
            return {}
        name = episode.reset_key.tobytes(), now.state, now.actions
        lock, facts = self._tried.setdefault(name, (threading.Lock(), {}))
        with lock:
            if facts:
                return facts | {"tried_steps": 0}
            found, steps = env.try_each([*self._listed(now.actions)[1].values()])
            facts |= {
                "tried_state_id": [x.state for x in found],
                "tried_reward": [
                    self._success(x, success) - success if self.sparse else x.reward
                    for x in found
                ],
                "tried_ends": [x.terminated for x in found],
            }
        return facts | {"tried_steps": steps}

    def _action(self, reply: Reply, *, verbatim: bool = False) -> tuple[str, bool]:
        if verbatim or not self.action_pattern:
            return reply.answer, reply.is_thinking
        found = [x[1] or "" for x in re.finditer(self.action_pattern, reply.answer)]
        return (found[-1].strip(), False) if found else (reply.answer, True)

    def _success(self, now: Outcome, unsaid: float) -> float:
        if (said := now.success) is None and self.sparse and now.terminated:
            raise InputError(
                f"sparse needs one of {', '.join(SUCCESS)} in the last step's info"
            )
        return unsaid if said is None else said

    def _seen(self, outcome: Outcome) -> str:
        return self._format.shortened(outcome.text, self._sizes.observation)

    def _tokens(self, action: Any) -> list[int]:
        if not isinstance(action, str):
            raise InputError(f"an action must be text, got {action!r:.80}")
        if len(ids := self._written(action)) > self._sizes.reply:
            raise InputError(
                f"the action {action!r:.80} has {len(ids)} tokens; raise "
                f"task_options.max_action_tokens from {self._sizes.reply}"
            )
        return ids

    @shared
    def _written(self) -> Callable[[str], list[int]]:
        after = self._bare_prompt[0]
        return functools.lru_cache(2**16)(lambda x: self._format.write(Reply(x), after))

    @shared
    def _listed(self) -> Callable[[tuple[str, ...]], Listed]:
        @functools.lru_cache(256)
        def listed(actions: tuple[str, ...]) -> Listed:
            if not 0 < len(actions) <= self.max_admissible:
                raise InputError(
                    f"info['admissible_actions'] must list 1 to max_admissible "
                    f"({self.max_admissible}) actions, but has {len(actions)}"
                )
            by_ids = {tuple(self._tokens(action)): action for action in actions}
            return Choices(list(by_ids)), by_ids

        return listed

    @shared
    def _bare_prompt(self) -> tuple[str, list[int]]:
        text = self._format.render([*self._system, said("user", "")])
        return text, self._format.encode(text)

    @property
    def _hint_room(self) -> int:
        """Text that was cut may come to more tokens when it is encoded again."""
        return self._sizes.observation + 2 * _HINT_TOKENS

    def _seed(self, key: Any, problem: Any) -> int:
        if self._training:
            return int(problem)
        drawn = int(np.asarray(key)[-1]) >> 2
        return self.eval_seeds + (int(problem) if self.train_seeds else drawn)

    def _before_batch(self, *, forks: bool) -> None:
        self._tried.clear()
        if not forks:
            self._environments.forget()

    def _maker(self, seeds: range) -> Function:
        """Returns a function that makes environments for those seeds."""
        options = self.make_options | (self.eval_options if self._training else {})
        return functools.partial(find_function("make", self.make), **options)

    @functools.cached_property
    def _by_seed(self) -> Self:
        """The training environment, with a problem's number for its seed."""
        return dataclasses.replace(
            self, eval_options={}, _training=self._training or self
        )

    @functools.cached_property
    def _tried(self) -> dict[Any, tuple[threading.Lock, dict[str, Any]]]:
        return {}

    @functools.cached_property
    def _types(self) -> dict[int, str]:
        return {}

    @functools.cached_property
    def _environments(self) -> Environments:
        held, given = self.eval_seeds, find_function("make", self.make)
        trained = range(held, held + (self.train_seeds or _SEEDS))
        is_held_out = self._training and self is self._training.held_out
        make = self._maker(range(held) if is_held_out else trained)
        redirect_generators(given)
        at_once = min(self.concurrency, getattr(given, "concurrency", self.concurrency))
        return Environments(make, self.reuse, self.copies, self.timeout, at_once)
