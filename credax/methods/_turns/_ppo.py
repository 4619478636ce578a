"""PPO's advantages, from a critic that is trained beside the policy."""

import jax
import jax.numpy as jnp

from credax._core.checks import check_range
from credax.credit import gae, whiten
from credax.methods._critic import Critic, critic_rate
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory


@built_in("ppo")
class PPO(Method):
    """GAE over turns, whitened over the batch; see `credax.gae`.

    The critic is a copy of the policy with a scalar head. It values the context of each
    turn just before the action, and takes one Adam step per update. Under LoRA it has
    adapters of its own, and shares the frozen weights.

    Cost: a critic as large as the policy.
    Fidelity: by turn, where verl's is by token.

    Attributes:
        gamma: The discount per turn.
        lam: From 0, which trusts the critic, to 1, which sums the rewards.
        learning_rate: The critic's. A config lowers its default for a pretrained model.
    """

    min_group_size = 1

    gamma: float = 1.0
    lam: float = 0.95
    learning_rate: float = critic_rate()

    def __post_init__(self) -> None:
        for name in ("gamma", "lam", "learning_rate"):
            check_range(name, getattr(self, name), 0, 1)

    def init(self, key: jax.Array, policy: Policy) -> Critic:
        return Critic.of(policy)

    def credit(
        self, key: jax.Array, state: Critic, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        values = state.values(probes, trajectory)
        result = gae(trajectory.reward, values, mask, gamma=self.gamma, lam=self.lam)
        return Credit.from_turns(
            trajectory,
            whiten(result.advantages, mask),
            evidence={"value": values, "target": result.targets},
            metrics={"value_loss": jnp.square(result.advantages).mean(where=mask)},
        )

    def update(
        self, key: jax.Array, state: Critic, trajectory: Trajectory, credit: Credit
    ) -> Critic:
        return state.fitted(trajectory, credit.evidence["target"], self.learning_rate)
