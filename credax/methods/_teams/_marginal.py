"""Marginal-contribution policy gradients: under a router, and with a masked critic."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from credax._core.checks import check_choice, check_range
from credax.credit import (
    SIGNALS,
    grpo_advantages,
    pooled,
    rerun_estimates,
    rerun_probabilities,
    rloo_advantages,
    routing_rewards,
    scale_by_std,
)
from credax.methods._critic import Critic, critic_rate
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.methods._teams._agents import ForTeam, through_each_turn
from credax.rollout import Policy, Probes
from credax.trajectory import Tokens, Trajectory, keep_only

_MAX_FIT_WEIGHT = 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class _WithCritic(ForTeam):
    needs = ForTeam.needs | {"fork"}

    standardise: bool = True
    learning_rate: float = critic_rate()

    def __post_init__(self) -> None:
        check_range("learning_rate", self.learning_rate, 0, 1)

    def init(self, key: jax.Array, policy: Policy) -> Critic:
        return Critic.of(policy)


@built_in("marginal_pg")
class MarginalPG(_WithCritic):
    """Credits candidates of which only one is graded; see `credax.routing_rewards`.

    The router is a role, and learns from the team's return. Its chances without a
    candidate come from reading the others alone. A critic predicts each candidate's
    reward, from 0 to 1, and is fitted on the chosen ones. `winner` is biased, and the
    other signals are unbiased only without `standardise`. The router has no floor on
    its chances, where the paper explores, so a rare choice makes `removal` noisy.

    Cost: a critic, and the router's pass without each candidate.
    Fidelity: follows the paper (Tong and Ben-Gal, arXiv:2604.22785).

    Attributes:
        signal: `removal`, `simple` or `winner`.
        standardise: False subtracts the other rollouts' mean, and does not divide.
        learning_rate: The critic's.
    """

    needs = _WithCritic.needs | {"router"}

    signal: str = "removal"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("signal", self.signal, SIGNALS)

    def credit(
        self, key: jax.Array, state: Critic, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        size, returns = len(probes.task.role_names) - 1, trajectory.returns
        chosen = trajectory.info["counted"][..., size, :size]
        probs, without = self._chances(key, probes, trajectory, size)
        predicted = jnp.zeros_like(probs)
        if self.signal != "winner":
            predicted = jax.nn.sigmoid(state.after(probes, _candidates(trajectory)))
        rewards = routing_rewards(
            returns, chosen.argmax(-1), probs, without, predicted, signal=self.signal
        )
        rewards = jnp.concatenate([rewards, returns[..., None]], -1).mT
        advantages = (
            grpo_advantages(rewards, ddof=0)
            if self.standardise
            else rloo_advantages(rewards)
        )
        evidence = {"chosen": chosen, "chance": probs, "predicted": predicted}
        return Credit.from_turns(
            trajectory,
            advantages.mT,
            evidence={name: jnp.insert(x, size, 0, -1) for name, x in evidence.items()},
            metrics={"routing_entropy": jax.scipy.special.entr(probs).sum(-1).mean()},
        )

    def update(
        self, key: jax.Array, state: Critic, trajectory: Trajectory, credit: Credit
    ) -> Critic:
        if self.signal == "winner":
            return state
        chosen, chance = (credit.evidence[n][..., :-1] for n in ("chosen", "chance"))
        weights = chosen / jnp.maximum(chance, 1 / _MAX_FIT_WEIGHT)
        targets = jnp.clip(trajectory.returns, 0, 1)[..., None]

        def loss(logits: jax.Array) -> jax.Array:
            return (
                weights * optax.sigmoid_binary_cross_entropy(logits, targets)
            ).mean()

        return state.fitted_after(_candidates(trajectory), loss, self.learning_rate)

    def _chances(
        self, key: jax.Array, probes: Probes, trajectory: Trajectory, size: int
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the router's chances with all `size` candidates, and without each."""
        absent = jnp.eye(size + 1, size, -1, dtype=bool)[
            : 1 if self.signal == "winner" else None
        ]
        # With the router silenced too, a replay only lays out what it would read.
        silenced = jnp.insert(absent, size, True, -1)
        replays = probes.replay(key, trajectory, silenced_roles=silenced)
        named = probes.next_token_probs(
            Tokens(
                replays.tokens[..., size, :], replays.token_mask[..., size, :].sum(-1)
            ),
            jnp.array(probes.task._choice_tokens(size)),  # type: ignore[attr-defined]
            role=size,
            legal=None if replays.legal is None else replays.legal[..., size, 0, :],
        )
        named = jnp.where(absent, 0, named)
        by_lot = jnp.maximum(1 - named.sum(-1, keepdims=True), 0)
        probs = named + by_lot * ~absent / (~absent).sum(-1, keepdims=True)
        return probs[..., 0, :], jnp.broadcast_to(
            probs[..., -size:, :], (*probs.shape[:2], size, size)
        )


@built_in("masked_critic")
class MaskedCritic(_WithCritic):
    """A turn gets the return, less what a critic expects without seeing that turn.

    The critic reads every agent's context, but for the turn's action and all that
    follows from it. So the gradient is unbiased, however poor the critic.

    Cost: a critic's pass for each turn.
    Fidelity: follows the paper (Tong and Ben-Gal, arXiv:2604.22785).

    Attributes:
        reruns: The budget for correcting the critic by real replays, as a share of
            what replaying every turn would cost; see `credax.rerun_probabilities`.
        standardise: Whether advantages are divided by their std over the batch.
        learning_rate: The critic's.
    """

    needs = _WithCritic.needs | {"info.upstream"}
    min_group_size = 1

    reruns: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("reruns", self.reruns, 0, 1)

    def credit(
        self, key: jax.Array, state: Critic, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask, returns = trajectory.turn_mask, trajectory.returns[..., None]
        expected = jnp.where(mask, state.after(probes, _backgrounds(trajectory)), 0)
        added = jnp.where(mask, returns - expected, 0)
        metrics = {"value_loss": jnp.square(added).mean(where=mask)}
        if self.reruns:
            probs = self._rerun_chances(trajectory, added)
            choice_key, replay_key = jax.random.split(key)
            rerun = jax.random.bernoulli(choice_key, probs)
            redrawn = rerun[..., None] & jnp.eye(mask.shape[-1], dtype=bool)
            replays = probes.replay(replay_key, trajectory, redrawn=redrawn)
            added = rerun_estimates(added, returns - replays.returns, rerun, probs)
            metrics["reruns"] = rerun.mean(where=mask)
        return Credit.from_turns(
            trajectory,
            scale_by_std(added, mask) if self.standardise else added,
            evidence={"expected": expected},
            metrics=metrics,
        )

    def update(
        self, key: jax.Array, state: Critic, trajectory: Trajectory, credit: Credit
    ) -> Critic:
        def loss(values: jax.Array) -> jax.Array:
            errors = values - trajectory.returns[..., None]
            return jnp.square(errors).mean(where=trajectory.turn_mask)

        return state.fitted_after(_backgrounds(trajectory), loss, self.learning_rate)

    def _rerun_chances(self, trajectory: Trajectory, errors: jax.Array) -> jax.Array:
        """The batch is the pilot: a re-run misses the critic as an episode does."""
        mask = trajectory.turn_mask
        # Within a factor of root 2, this is the norm of the gradient at the logits.
        norms = jnp.sqrt(
            trajectory.to_turns(jnp.square(jnp.expm1(trajectory.log_prob)))
        )
        written = trajectory.to_turns(trajectory.action_mask)
        costs = (written[..., None] * trajectory.info["upstream"]).sum(-2)
        spread = jnp.square(errors).sum((0, 1)) / jnp.maximum(mask.sum((0, 1)), 1)
        return rerun_probabilities(
            norms.ravel(),
            (mask * spread).ravel(),
            costs.ravel(),
            self.reruns * costs.sum(),
        ).reshape(mask.shape)


def _candidates(trajectory: Trajectory) -> Tokens:
    ids, length = through_each_turn(trajectory)
    return Tokens(ids[..., :-1, :], length[..., :-1])


def _backgrounds(trajectory: Trajectory) -> Tokens:
    """Returns the parts of the contexts that a turn cannot sway, `[B, G, T, C * L]`."""
    turns, contexts = trajectory.turn_mask.shape[-1], trajectory.tokens.shape[-2]
    swayed = trajectory.info["upstream"].mT | ~trajectory.turn_mask[..., None, :]
    ends = jnp.where(swayed, 0, through_each_turn(trajectory).length[..., None, :])
    ends = jnp.where(
        jnp.eye(turns, dtype=bool), trajectory.turn_starts[..., None], ends
    )
    within = trajectory.context[..., None, :] == jnp.arange(contexts)[:, None]
    ends = (ends[..., None, :] * within[..., None, :, :]).max(-1)  # [B, G, T, C]
    shown = pooled(jnp.arange(trajectory.tokens.shape[-1]) < ends[..., None])
    ids = jnp.broadcast_to(pooled(trajectory.tokens)[..., None, :], shown.shape)
    return keep_only(ids, shown)
