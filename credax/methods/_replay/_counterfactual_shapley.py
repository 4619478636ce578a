"""Counterfactual Shapley: PPO on the Shapley values of an episode's own actions."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_fields, check_range
from credax.credit import (
    Draw,
    ReplayBuffer,
    counterfactual_coalitions,
    counterfactual_shapley,
    gae,
    returns_to_go,
    scale_by_std,
)
from credax.methods._critic import Critic, critic_rate
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Policy, Probes, Recorded, play_or_repeat
from credax.trajectory import Trajectory


class _State(NamedTuple):
    critic: Critic
    buffer: ReplayBuffer | None = None
    draw: Draw | None = None  # For the next batch.


@built_in("counterfactual_shapley")
class CounterfactualShapley(Method):
    """GAE on `credax.counterfactual_shapley` values, in place of the rewards.

    The critic is `PPO`'s, and learns those values' sums to go. Advantages are divided
    by the batch's std, and not centred. The gradient is biased, though the paper says
    not. Its bootstrapping, which its defaults turn off, is not implemented. Shared
    randomness includes the policy's own, where the paper draws later actions anew.

    Use when: rewards are noisy, and few turns matter.
    Cost: 2 episodes and a critic.
    Fidelity: follows the paper (Li et al., arXiv:2607.16999).

    Attributes:
        samples: Coalitions for each episode. Each is replayed with its complement.
        luck: After an action differs, a replay's randomness is `shared` with the
            episode, or `fresh`, as the paper's algorithm is written.
        gamma: The discount per turn, within the returns that are compared.
        lam: Of GAE.
        learning_rate: The critic's.
        buffer_size: Episodes kept for prioritised replay, and at least a batch; 0 turns
            it off. The `train/` metrics then count repeated episodes too.
    """

    needs = frozenset({"fork"})
    min_group_size = 1
    on_policy = True

    samples: int = 1
    luck: str = "shared"
    gamma: float = 0.99
    lam: float = 0.95
    learning_rate: float = critic_rate()
    buffer_size: int = 0

    @property
    def _recalls_episodes(self) -> bool:
        return bool(self.buffer_size)

    def __post_init__(self) -> None:
        check_fields(self, samples=1, buffer_size=0)
        check_choice("luck", self.luck, ("shared", "fresh"))
        for name in ("gamma", "lam", "learning_rate"):
            check_range(name, getattr(self, name), 0, 1)

    def init(self, key: jax.Array, policy: Policy) -> _State:
        return _State(Critic.of(policy))

    def prepare(self, state: _State, probes: Probes) -> _State:
        if not self.buffer_size:
            return state
        spec, size = probes.task.spec, len(probes.problems) * probes.group_size
        blank = Recorded.blank(max(self.buffer_size, size), spec)
        buffer = ReplayBuffer.empty(blank, spec.max_turns)
        return _State(state.critic, buffer, buffer.draw(jax.random.key(0), size))

    def collect(self, key: jax.Array, state: _State, probes: Probes) -> Trajectory:
        if state.buffer is None or state.draw is None:
            return probes.play(key)
        recorded = state.buffer.recall(state.draw)
        return play_or_repeat(key, probes, recorded, state.draw.repeated)

    def credit(
        self, key: jax.Array, state: _State, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        shares = self._shapley_values(key, probes, trajectory)
        values = state.critic.values(probes, trajectory)
        advantages = gae(shares, values, mask, lam=self.lam).advantages
        credit = Credit.from_turns(
            trajectory,
            scale_by_std(advantages, mask),
            evidence={"shapley": shares, "value": values},
        )
        if state.draw is None:
            return credit
        weights = state.draw.weights.reshape(*mask.shape[:2], 1, 1)
        return dataclasses.replace(
            credit,
            weights=weights * trajectory.action_mask,
            metrics={"repeated": state.draw.repeated.mean()},
        )

    def update(
        self, key: jax.Array, state: _State, trajectory: Trajectory, credit: Credit
    ) -> _State:
        shares = credit.evidence["shapley"]
        targets = returns_to_go(shares, trajectory.turn_mask)
        critic = state.critic.fitted(trajectory, targets, self.learning_rate)
        if state.buffer is None or state.draw is None:
            return _State(critic)
        recorded = Recorded.of(trajectory, state.buffer.episodes.actions.ids.shape[-1])
        size = len(recorded.problem)
        buffer = state.buffer.record(state.draw, recorded, shares.reshape(size, -1))
        return _State(critic, buffer, buffer.draw(key, size))

    def _shapley_values(
        self, key: jax.Array, probes: Probes, trajectory: Trajectory
    ) -> jax.Array:
        mask_key, replay_key = jax.random.split(key)
        mask = trajectory.turn_mask
        redrawn = counterfactual_coalitions(mask_key, mask, self.samples)
        replays = probes.replay(
            replay_key,
            trajectory,
            redrawn=jnp.concatenate([redrawn, ~redrawn & mask[..., None, :]], -2),
            fresh_luck=self.luck == "fresh",
        )
        discount = self.gamma ** jnp.arange(mask.shape[-1])
        lost = (discount * (trajectory.reward[..., None, :] - replays.reward)).sum(-1)
        own, complement = jnp.split(lost, 2, -1)
        return counterfactual_shapley(redrawn, own, mask, complement)
