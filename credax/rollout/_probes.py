"""What a method may ask of the current policy and task."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.processes import on_first
from credax.judges import Criterion, ExactJudge, Judge, Verdicts
from credax.rollout._branches import fork, fork_in_pairs, replay
from credax.rollout._generators import Generator, Pooled, generator_for
from credax.rollout._groups import play_on
from credax.rollout._hooks import call_hook
from credax.rollout._policy import Policy
from credax.rollout._rescoring import answer_contexts, hinted_log_prob
from credax.tasks import Task, ask_task, check_needs
from credax.trajectory import Tokens, Trajectory

T = TypeVar("T")


class Probes:
    """Gathers evidence for one update, and counts the model tokens that it spends.

    Call a probe on the whole batch, not from inside your own `vmap` or `scan`. That
    lets the same method run inside `jit` on token tasks and on the host for text.

    Attributes:
        policy: The current policy.
        task: The task being trained on.
        problems: This update's problems, shape `[B]`.
        group_size: The configured rollouts per problem, `G`.
        tokens: The model tokens spent so far, by probe.
        judge_counts: The judge's calls and failures so far.
        last_played: What `play` returned last, and who played it.
        generator: Runs the model. On the host it keeps what it has read, so a probe
            reads only what is new.
    """

    def __init__(
        self,
        policy: Policy,
        task: Task,
        problems: ArrayLike,
        *,
        group_size: int,
        judge: Judge | None = None,
        reference: Policy | None = None,
        generator: Generator | None = None,
        in_training: bool = False,
    ):
        self.policy = policy
        self.task = task
        self.problems = jnp.asarray(problems)
        self.group_size = group_size
        self.tokens: dict[str, jax.Array] = {}
        self.judge_counts: dict[str, jax.Array] = {}
        self.last_played: tuple[Trajectory | None, Policy] = None, policy
        self._judge = judge or ExactJudge()
        self._reference = reference or (None if in_training else policy)
        self.generator = generator or generator_for(
            task, self.problems.size * group_size, forks=True
        )

    def play(
        self, key: jax.Array, *, group_size: int | None = None, lookahead: bool = False
    ) -> Trajectory:
        """Plays a group of episodes for each problem, giving `[B, G]`.

        With `lookahead`, each listed action is also tried once in each of a group's
        states, which runs no model. `info` then has `tried_state_id`, `tried_reward`
        and `tried_ends`, `[B, G, T, K]` each, and the number of `tried_steps`.
        """
        size = self.group_size if group_size is None else group_size
        generator = self.generator
        if lookahead:
            check_needs("looking ahead", self.task, {"lookahead"})
            generator = cast(Pooled, generator)._replace(wants=frozenset({"lookahead"}))
        trajectory, read = play_on(
            generator, key, self.policy, self.task, self.problems, size
        )
        self.spend("play", read)
        self.last_played = trajectory, self.policy
        return trajectory

    def play_each(
        self,
        key: jax.Array,
        make_policy: Callable[[jax.Array], Policy],
        *,
        at_once: int = 1,
    ) -> Trajectory:
        """Has rollout `i` of every group played by `make_policy(i)`, giving `[B, G]`.

        All get the same random numbers. A token task vmaps `at_once` policies; on text
        only one exists at a time.
        """

        def column(
            number: jax.Array, generator: Generator
        ) -> tuple[Trajectory, jax.Array]:
            return play_on(
                generator, key, make_policy(number), self.task, self.problems
            )

        columns, read = self.generator.play_each(column, self.group_size, at_once)
        self.spend("play", read.sum())
        return jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), columns)

    def fork(
        self, key: jax.Array, trajectory: Trajectory, turns: ArrayLike
    ) -> Trajectory:
        """Repeats episodes up to a turn, and plays on from there with new randomness.

        Args:
            key: The source of the new randomness.
            trajectory: Episodes from `play`, with leading axes `[B, G]`.
            turns: The first turn to be played anew, shape `[F]` or `[B, G, F]`. A fork
                at a turn that was not played costs nothing, and repeats the episode.

        Returns:
            Whole episodes, `[B, G, F]`. Their `rollout_key` holds only from the fork
            on, so forking a fork would give its earlier turns other random numbers.
        """
        forks, read = fork(
            self.generator, key, self.policy, self.task, trajectory, jnp.asarray(turns)
        )
        self.spend("fork", read)
        return forks

    def fork_in_pairs(
        self, key: jax.Array, trajectory: Trajectory, turns: ArrayLike
    ) -> Trajectory:
        """Forks twice at each turn, with the same new random numbers: `[B, G, F, 2]`.

        The first of a pair draws the turn's action anew, and the second keeps it. So
        the second's return less the first's is an unbiased estimate of the advantage.
        """
        forks, read = fork_in_pairs(
            self.generator, key, self.policy, self.task, trajectory, jnp.asarray(turns)
        )
        self.spend("fork", read)
        return forks

    def replay(
        self,
        key: jax.Array,
        trajectory: Trajectory,
        *,
        silenced: ArrayLike | None = None,
        redrawn: ArrayLike | None = None,
        silenced_roles: ArrayLike | None = None,
        fresh_luck: bool = False,
    ) -> Trajectory:
        """Plays each episode again in `M` ways, on its own random keys.

        Turns before the first change are repeated. The later ones are sampled with the
        random numbers that they had, so they differ only as far as the change makes
        them. A replay that changes no played turn costs nothing, and is the episode.

        Args:
            key: The source of the redrawn actions.
            trajectory: Episodes from `play`, with leading axes `[B, G]`.
            silenced: Turns in which the task is given an empty action, shape `[M, T]`
                or `[B, G, M, T]`.
            redrawn: Turns whose action is sampled afresh, shaped likewise.
            silenced_roles: Agents whose every turn is silenced, shape `[M, roles]` or
                `[B, G, M, roles]`.
            fresh_luck: True draws all random numbers anew, the task's too, from the
                first action that differs.

        Returns:
            Whole episodes, `[B, G, M]`.
        """
        replays, read = replay(
            self.generator,
            key,
            self.policy,
            self.task,
            trajectory,
            fresh_luck,
            silenced=silenced,
            redrawn=redrawn,
            silenced_roles=silenced_roles,
        )
        self.spend("replay", read)
        return replays

    def judge(
        self,
        key: jax.Array,
        trajectory: Trajectory,
        criterion: Criterion,
        where: ArrayLike = True,
    ) -> Verdicts:
        """Has the run's judge label turns; list the criterion in `Method.criteria`.

        Args:
            key: For a judge that draws at random.
            trajectory: Episodes with leading axes `[B, G]`.
            criterion: What is asked, and what stands if the judge fails.
            where: The turns to ask about, `[B, G, T]`; by default all that were played.
        """
        asked = trajectory.turn_mask & jnp.asarray(where, bool)

        def decide(key: jax.Array, episodes: Trajectory, asked: jax.Array) -> Verdicts:
            given = key, self.task, episodes, criterion, asked
            return call_hook(self.task, self._judge.decide, *given)

        call = operator.call if self.task.jittable else on_first
        verdicts = call(decide, key, trajectory, asked)
        self.spend("judge", verdicts.tokens)
        for name, count in verdicts.counts.items():
            self.judge_counts[name] = self.judge_counts.get(name, 0) + jnp.asarray(
                count
            )
        return verdicts

    def rescore(
        self,
        contexts: Tokens,
        targets: Tokens,
        where: ArrayLike = True,
        *,
        role: int | None = None,
    ) -> jax.Array:
        """Each target's summed log-probability after its context, at temperature 1.

        Args:
            contexts: Ids `[..., L]` and lengths `[...]`, none of them 0.
            targets: Ids `[..., A]` and lengths `[...]`, broadcast against the contexts.
            where: Rows that are False cost nothing and score 0.
            role: Whose model reads; needed if any role has its own.

        Returns:
            Float32 scores without gradient, shape `[...]`.
        """
        if role is None and self.policy.own:
            raise InputError(
                "this method scores text with one model, but roles have their own; "
                "leave roles.own and roles.frozen empty"
            )
        model = self.policy.model_of(role or 0)
        shape = jnp.broadcast_shapes(contexts.length.shape, targets.length.shape)

        def rows(tokens: Tokens) -> Tokens:
            width = tokens.ids.shape[-1]
            ids = jnp.broadcast_to(tokens.ids, (*shape, width)).reshape(-1, width)
            return Tokens(ids, jnp.broadcast_to(tokens.length, shape).ravel())

        wanted = jnp.broadcast_to(jnp.asarray(where, bool), shape).ravel()
        scores, read = self.generator.score(
            model, rows(contexts), rows(targets), wanted
        )
        self.spend("rescore", read)
        return jax.lax.stop_gradient(scores).reshape(shape)

    def answer_log_prob(
        self, trajectory: Trajectory, masks: jax.Array, *, blank: bool = True
    ) -> jax.Array:
        """How likely the policy finds the gold answer, given each coalition of turns.

        The context is that of the episode's last turn, without its answer turn. Masks
        that give an episode the same context are scored once.

        Args:
            trajectory: Episodes with leading axes `[B, G]`, of a task that has `gold`.
            masks: The turns to keep, shape `[M, T]` or `[B, G, M, T]`.
            blank: True removes only eligible turns, and puts the task's blank where
                each stood. False removes any turn, without a trace.

        Returns:
            The mean log-probability per answer token, shape `[B, G, M]`.
        """
        task, batch = self.task, trajectory.truncated.shape
        episodes = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[len(batch) :]), trajectory
        )
        gold = ask_task(task, "gold", episodes)

        eligible = trajectory.info["eligible"].astype(bool)
        shown = trajectory.turn_mask & ~trajectory.info["answered"].astype(bool)
        keep = masks | ~(eligible if blank else shown)[..., None, :]
        keep = keep.reshape(-1, *keep.shape[-2:])
        if not blank:
            gold = gold._replace(
                blank=gold.blank._replace(length=0 * gold.blank.length)
            )
        contexts, twin = answer_contexts(episodes, gold, keep)
        answers = Tokens(gold.answer.ids[:, None], gold.answer.length[:, None])
        scores = self.rescore(contexts, answers, twin == jnp.arange(twin.shape[-1]))
        scores = jnp.take_along_axis(scores, twin, -1) / jnp.maximum(answers.length, 1)
        return scores.reshape(*batch, -1)

    def hinted_log_prob(
        self, trajectory: Trajectory, guides: Trajectory, where: ArrayLike = True
    ) -> jax.Array:
        """How likely the policy finds its own actions, had the prompt held a hint.

        Args:
            trajectory: Episodes with leading axes `[B, G]`, of a task that has `hint`.
            guides: The episode that each hint is made from, `[B, G]`.
            where: Episodes that are False cost nothing and score 0, `[B, G]`.

        Returns:
            What `trajectory.log_prob` would be, without gradient, `[B, G, C, L]`.
        """
        wanted = jnp.broadcast_to(jnp.asarray(where, bool), trajectory.truncated.shape)
        scores, read = hinted_log_prob(
            self.generator, self.policy, self.task, trajectory, guides, wanted
        )
        self.spend("rescore", read)
        return scores

    def next_token_probs(
        self,
        contexts: Tokens,
        options: ArrayLike,
        *,
        role: int,
        legal: jax.Array | None = None,
    ) -> jax.Array:
        """The chance that a role, as it is sampled, goes on with each of `K` tokens.

        Args:
            contexts: Ids `[..., L]` and lengths `[...]`, none of them 0.
            options: The tokens, shape `[K]`.
            role: Whose model reads.
            legal: The tokens that it is limited to, `[..., V]`, if it is.

        Returns:
            Float32 chances, shape `[..., K]`.
        """
        batch = contexts.length.shape
        rows, allowed = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[len(batch) :]), (contexts, legal)
        )
        model, temperature = self.policy.model_of(role), self.policy.temperature or 1.0
        probs, read = self.generator.next_token_probs(
            model, rows, allowed, jnp.asarray(options), temperature
        )
        self.spend("rescore", read)
        return probs.reshape(*batch, -1)

    def listed_probs(self, trajectory: Trajectory, where: ArrayLike) -> jax.Array:
        """The policy's chance of each listed action of each turn, `[B, G, T, K]`.

        Those that are False in `where` get 0. A choice that was sampled costs nothing.
        """
        acted = trajectory.to_turns(trajectory.action_mask) > 0
        wanted = jnp.asarray(where, bool) & acted[..., None]
        generator = cast(Pooled, self.generator)
        probs, read = generator.listed_probs(self.policy, trajectory, wanted)
        self.spend("rescore", read)
        return probs

    def reference_log_prob(
        self, trajectory: Trajectory, where: ArrayLike = True
    ) -> jax.Array:
        """What `trajectory.log_prob` would be under the policy before any update.

        The method needs `reference`. Outside training, the current policy
        stands in. Episodes `[B, G]` where `where` is False cost nothing and score 0.
        """
        if self._reference is None:
            raise InputError(
                'to call reference_log_prob, a method needs "reference" in its needs'
            )
        wanted = jnp.broadcast_to(jnp.asarray(where, bool), trajectory.truncated.shape)
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (trajectory, wanted))
        scores, read = self.generator.action_log_probs(
            self._reference, self.task, *rows
        )
        self.spend("rescore", read)
        return scores.reshape(trajectory.tokens.shape)

    def _call(self, hook: Callable[..., T], *arguments: Any) -> T:
        """A method's hook, which does not time out while its probes make progress."""

        def progress() -> Any:
            running = (
                isinstance(self.generator, Pooled) and self.generator.engine.tokens
            )
            return running, [*map(id, self.tokens.values())]

        return call_hook(self.task, hook, *arguments, progress=progress)

    def spend(self, probe: str, tokens: ArrayLike) -> None:
        """Counts tokens; call it for those that a model of the method's own reads."""
        self.tokens[probe] = self.tokens.get(probe, 0) + jnp.asarray(tokens)
