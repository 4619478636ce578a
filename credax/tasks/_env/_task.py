"""The task that plays a user's environment."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from credax._core.checks import InputError
from credax._core.functions import Function, call_function, find_function
from credax._core.text import without_middle
from credax.tasks._env._dialogue import Ids
from credax.tasks._env._episode import Episode
from credax.tasks._env._live import Outcome
from credax.tasks._env._options import EnvOptions
from credax.tasks._env._sessions import Session, Sessions
from credax.tasks._env._transcripts import Playback
from credax.tasks._records import whole_characters
from credax.tasks._task import Step
from credax.tasks._text import CHARACTERS_PER_TOKEN
from credax.trajectory import Tokens, Trajectory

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

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        return self._reset_all([(key, problem)])[0]

    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        return self._step_all([(key, state, action)])[0]

    def demonstrate(self, key: jax.Array, state: Any) -> Tokens:
        episode, ids = self._episodes[int(state)], []
        if not episode.session.is_over:
            live = self._sessions.live(episode.session)
            if self.expert:
                expert = find_function("expert", self.expert)
                call = functools.partial(expert, live.env, *episode.latest[:2])
            else:
                call = live.env.expert_action
            ids = self._replies.tokens(live.run(lambda: call_function(call)))
        return Tokens.of(ids, self._sizes.reply)

    def hint(self, state: Any, guide: Trajectory) -> Tokens:
        """The guide's actions, without its reasoning, before the first observation."""
        episode, replies = (
            self._episodes[int(state)],
            guide.actions(self._sizes.reply)[0],
        )
        written = (Tokens(*reply).tolist() for reply in zip(*replies, strict=True))
        actions = "; ".join(self._action(episode, ids)[0] for ids in written if ids)
        advice = self.encode(f"These actions have solved this task: {actions}")
        shown = [*advice[:_HINT_TOKENS], *self.encode("\n\n")]
        prompt = self._dialogue.opening(shown + self._seen(episode.latest)[0])
        return Tokens.of(prompt, self._widths[0] + _HINT_TOKENS + 2)

    def kind(self, problem: int) -> str:
        return self._types.get(problem, "")

    def origin(self, episode: Trajectory) -> dict[str, Any]:
        return {"seed": self._seed(episode.reset_key, episode.problem)}

    def start_of(self, record: Mapping[str, Any], prompt: str) -> tuple[Self, int]:
        if type(seed := record.get("seed")) is not int or not 0 <= seed < 2**31:
            raise InputError(
                f"a record needs the 'seed' of its reset, got {seed!r:.40}"
            )
        return self.held_out if seed < self.eval_seeds else self._by_seed, seed

    def conversation(self, state: Any) -> dict[str, Any]:
        messages = self._episodes[int(state)].messages(self.keep_turns)
        system = [{"role": "system", "content": self.system_prompt}]
        return {"messages": system * bool(self.system_prompt) + messages}

    def written(self, message: Mapping[str, Any]) -> Ids:
        return self._dialogue.action(str(message.get("content") or "").strip())

    def check_connection(self) -> None:
        for task in (self, self.held_out):
            task.reset(jax.random.key(0), jax.numpy.int32(0))
            task._sessions.finish()

    def close_environments(self) -> None:
        """Closes every environment. Playing again makes new ones."""
        with contextlib.ExitStack() as each:
            for task in (self, self.held_out, self.for_warm_start, self._by_seed):
                each.callback(task._sessions.close)

    def _map(self, function: Callable[..., Any], calls: list[Any]) -> list[Any]:
        if function == self.reset:  # A new batch: what is left of the last is over.
            self._sessions.finish()
            self._episodes.clear()
            return self._reset_all(calls)
        return (
            self._step_all(calls)
            if function == self.step
            else super()._map(function, calls)
        )

    def _reset_all(self, calls: list[Any]) -> list[Step]:
        first = len(self._episodes)
        new = [Episode(Session(self._seed(*x), [_bytes(x[0])])) for x in calls]
        self._episodes.extend(new)
        self._sessions.begin([episode.session for episode in new])
        steps = []
        for number, episode in enumerate(new, first):
            if self._training and (kind := episode.latest.info.get("task_type")):
                self._types[episode.session.seed] = str(kind)
            prompt = self._opened(episode, self._seen(episode.latest)[0])
            steps.append(self._shown(number, prompt, self._widths[0]))
        return steps

    def _step_all(self, calls: list[Any]) -> list[Step]:
        moves = [(int(state), action.tolist()) for _, state, action in calls]
        malformed = {}  # Of the episodes that act.
        for (number, ids), (key, *_) in zip(moves, calls, strict=True):
            if (episode := self._episodes[number]).takes(ids):
                action, malformed[number] = self._action(episode, ids)
                episode.session.actions.append(action)
                episode.session.keys.append(_bytes(key))
        self._sessions.advance([self._episodes[n].session for n in malformed])
        steps = [
            self._after(n, ids * (n in malformed), malformed.get(n, False))
            for n, ids in moves
        ]
        over = (
            self._episodes[number].session
            for (number, _), step in zip(moves, steps, strict=True)
            if step.done or self._episodes[number].turn >= self._sizes.turns
        )
        self._sessions.finish(list(over))
        return steps

    def _after(self, number: int, ids: Ids, malformed: bool) -> Step:
        episode, sizes = self._episodes[number], self._sizes
        now, episode.turn = episode.latest, episode.turn + 1
        done = now.terminated or now.truncated
        goes_on = not done and episode.turn < sizes.turns
        seen, cut = self._seen(now)
        if ids and goes_on and sizes.contexts > 1 and now.info.get("new_context"):
            heard = self._opened(episode, seen)
            episode.context += 1
        else:
            heard = self._dialogue.following(ids, seen) if ids and goes_on else []
            episode.parts.append(ids + heard)
        width = max(self._widths)
        if self.keep_turns:
            heard = episode.window(self.keep_turns) * goes_on
            episode.context = min(episode.turn, sizes.turns - 1)
            width = self.spec.max_length
        info = episode.report(bool(ids), self._facts, self.sparse)
        return dataclasses.replace(
            self._shown(number, heard, width, goes_on),
            reward=info["success"] if self.sparse else bool(ids) * now.reward,
            done=done,
            info=info | {"malformed": malformed, "cut": cut and goes_on},
        )

    def _opened(self, episode: Episode, seen: Ids) -> Ids:
        episode.parts = [prompt := self._dialogue.opening(seen)]
        if len(prompt) >= self.spec.max_length:
            raise InputError(
                f"the first observation has {len(prompt)} tokens, which fill the "
                "model's context; lower task_options.observation_tokens"
            )
        return prompt

    def _shown(self, number: int, ids: Ids, width: int, goes_on: bool = True) -> Step:
        episode, replies = self._episodes[number], self._replies
        if self.admissible:
            episode.choices = replies.choices(episode.latest.info) if goes_on else {}
        return Step(
            state=np.int32(number),
            observation=self._into(episode.context, ids, width),
            context=episode.context,
            legal=replies.table(episode.choices) if self.admissible else None,
        )

    def _action(self, episode: Episode, ids: Ids) -> tuple[str, bool]:
        if (chosen := episode.choices.get(tuple(ids))) is not None:
            return chosen, False
        reply = self.decode([token for token in ids if token not in self._end_ids])
        return self._replies.action(reply, verbatim="verbatim" in episode.latest.info)

    def _seen(self, outcome: Outcome) -> tuple[Ids, bool]:
        most = self._sizes.observation
        text = without_middle(outcome.text, 2 * CHARACTERS_PER_TOKEN * most)
        ids = self.encode(whole_characters(text))
        return without_middle(ids, most), len(ids) > most

    def _seed(self, key: jax.Array, problem: jax.Array) -> int:
        if self._training:
            return int(problem)
        drawn = int(np.asarray(jax.random.key_data(key))[-1]) >> 2
        return self.eval_seeds + (int(problem) if self.train_seeds else drawn)

    def _without_template(
        self, text: str, episode: Trajectory, turn: int, action: bool
    ) -> str:
        for ids in self._dialogue.frames:
            text = text.removeprefix(frame := self.decode(ids)).removesuffix(frame)
        return text.strip()

    def _maker(self, seeds: range) -> Function:
        """Of environments that will be given those seeds."""
        options = self.make_options | (self.eval_options if self._training else {})
        return functools.partial(find_function("make", self.make), **options)

    @functools.cached_property
    def _episodes(self) -> list[Episode]:
        """Those of the batch. An episode's state is its place here."""
        return []

    @functools.cached_property
    def _by_seed(self) -> Self:
        """The training environment, with a problem's number for its seed."""
        return dataclasses.replace(
            self, eval_options={}, _training=self._training or self
        )

    @functools.cached_property
    def _types(self) -> dict[int, str]:
        return {}

    @functools.cached_property
    def _sessions(self) -> Sessions:
        held = self.eval_seeds
        trained = range(held, held + (self.train_seeds or _SEEDS))
        is_held_out = self._training and self is self._training.held_out
        make = self._maker(range(held) if is_held_out else trained)
        return Sessions(make, self.reuse, self.copies, self.timeout, self.concurrency)


def _bytes(key: jax.Array) -> bytes:
    return np.asarray(jax.random.key_data(key)).tobytes()
