"""DAC: PPO for a searcher, and GRPO for a generator on the searcher's evidence."""

import dataclasses

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_fields, check_range
from credax.credit import (
    dac_generator_rewards,
    dac_searcher_rewards,
    gae,
    grpo_advantages,
    whiten,
)
from credax.methods._critic import Critic, critic_rate
from credax.methods._labels import marked
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.methods._teams._agents import ForTeam, play_tree
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory


@built_in("dac")
class DAC(ForTeam):
    """See `credax.dac_searcher_rewards` and `credax.dac_generator_rewards`.

    A group has `group_size // samples` searches, or at least one, and `samples` answers
    to each. The first of those tells whether the evidence was accepted. Unlike in the
    paper, the generator then sees any distractors too.

    Cost: a replay for each search, and a critic.
    Fidelity: follows the paper (Park et al., arXiv:2606.10684).

    Attributes:
        samples: The generator's answers to one set of evidence.
        searcher_reward: `accepted` evidence that is sufficient; or one of the paper's
            controls, a right `answer` or `sufficient` evidence alone.
        turn_rewards: False pays the searcher only at its end, and saves the replays.
        learning_rate: Of the searcher's critic.
    """

    needs = ForTeam.needs | {"fork", "searcher"}
    min_group_size = 1
    on_policy = True

    samples: int = 4
    searcher_reward: str = "accepted"
    turn_rewards: bool = True
    learning_rate: float = critic_rate()

    def __post_init__(self) -> None:
        check_fields(self, samples=2)
        check_choice(
            "searcher_reward",
            self.searcher_reward,
            ("accepted", "answer", "sufficient"),
        )
        check_range("learning_rate", self.learning_rate, 0, 1)

    def init(self, key: jax.Array, policy: Policy) -> Critic:
        return Critic.of(policy)

    def collect(self, key: jax.Array, state: Critic, probes: Probes) -> Trajectory:
        searches = max(probes.group_size // self.samples, 1)
        answer = probes.task.spec.max_turns - 1
        return play_tree(key, probes, {0: searches, answer: self.samples})

    def credit(
        self, key: jax.Array, state: Critic, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        searches = self._searches(trajectory)
        rewards = self._searcher_rewards(key, probes, trajectory[:, :: self.samples])
        result = gae(
            rewards, state.values(probes, searches), searches.turn_mask, gamma=1, lam=1
        )
        searcher = whiten(result.advantages, searches.turn_mask)

        last = jax.tree.map(
            lambda x: x.reshape(*rewards.shape[:2], self.samples),
            {
                name: trajectory.info[name][..., -1]
                for name in ("sufficient", "abstained", "success")
            },
        )
        earned = dac_generator_rewards(
            last["sufficient"][..., 0], ~last["abstained"], last["success"] > 0
        )
        generator = grpo_advantages(earned, ddof=0).reshape(len(earned), -1)

        def spread(by_search: jax.Array) -> jax.Array:
            return by_search.repeat(self.samples, 1)

        paid = spread(rewards).at[..., -1].set(earned.reshape(generator.shape))
        return Credit.from_turns(
            trajectory,
            spread(searcher).at[..., -1].set(generator),
            evidence={"reward": paid, "target": spread(result.targets)},
        )

    def update(
        self, key: jax.Array, state: Critic, trajectory: Trajectory, credit: Credit
    ) -> Critic:
        targets = credit.evidence["target"][:, :: self.samples]
        return state.fitted(self._searches(trajectory), targets, self.learning_rate)

    def _searches(self, trajectory: Trajectory) -> Trajectory:
        """Keeps each search once, and drops the generator's turn."""
        first = trajectory[:, :: self.samples]
        return dataclasses.replace(first, turn_mask=marked(first, "searched"))

    def _searcher_rewards(
        self, key: jax.Array, probes: Probes, episodes: Trajectory
    ) -> jax.Array:
        """`[B, searches, T]`, by what the generator makes of the evidence so far."""
        turns = jnp.arange(episodes.turn_mask.shape[-1])
        scored = marked(episodes, "searched") & (
            self.turn_rewards | (turns == turns[-2])
        )
        sufficient = episodes.info["sufficient"]
        if self.searcher_reward == "sufficient":
            return dac_searcher_rewards(sufficient, scored, scored)
        # Insufficient evidence scores 0 anyway, so the generator is not asked.
        asked = scored & (sufficient | (self.searcher_reward == "answer"))
        later = (turns > turns[:-1, None]) & (turns < turns[-1])
        replays = probes.replay(key, episodes, silenced=later & asked[..., :-1, None])
        last = {name: x[..., -1] for name, x in replays.info.items() if x.ndim == 4}
        if self.searcher_reward == "answer":
            return dac_searcher_rewards(_padded(last["success"]), scored, scored)
        return dac_searcher_rewards(sufficient, _padded(~last["abstained"]), scored)


def _padded(by_search: jax.Array) -> jax.Array:
    return jnp.pad(by_search, [(0, 0), (0, 0), (0, 1)])
