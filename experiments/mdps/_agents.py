"""REINFORCE, PPO and φ-PPO on small networks or tables; one run is one pure call.

These are not language models, so credax's trainer cannot run them. The estimator, GAE,
the clipped loss and the replay buffer are the library's own.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

import credax
from credax.credit._masked import scale_by_std
from credax.credit._replay._replay_buffer import Draw, ReplayBuffer
from experiments.mdps._tasks import MDP, Episodes, play

BATCH = 64
_WIDTH, _BUFFER = 64, 1024
_SURE = 0.9

_Network = jax.Array | list[tuple[jax.Array, jax.Array]]  # A table, or layers.


@dataclasses.dataclass(frozen=True)
class Agent:
    """The defaults are the paper's φ-PPO. `rule` may also be `ppo` or `reinforce`."""

    rule: str = "shapley"
    samples: int = 1
    shared_luck: bool = True
    replay: bool = False
    centred: bool = True  # Of `ppo`. The paper does not centre φ-PPO's advantages.
    tabular: bool = False  # Logits and a value for each state, in place of networks.
    learning_rate: float = 0.1

    def train(self, key: jax.Array, mdp: MDP, updates: int, held: int) -> jax.Array:
        """The first update from which the policy was sure for `held` updates, or -1."""
        actor_key, critic_key, seed_key, key = jax.random.split(key, 4)
        states = len(mdp.best)
        new = _table if self.tabular else _network
        params = new(actor_key, states, 2), new(critic_key, states, 1)
        buffer = self._first_buffer(seed_key, mdp, params) if self.replay else None

        def step(carry: Any) -> Any:
            done, streak, learner = carry
            learner = self._update(jax.random.fold_in(key, done), mdp, *learner)
            chances = jnp.exp(_log_policy(learner[0]))[jnp.arange(states), mdp.best]
            is_sure = (chances > _SURE).all(where=mdp.best >= 0)
            return done + 1, is_sure * (streak + 1), learner

        def is_open(carry: Any) -> jax.Array:
            done, streak, _ = carry
            return (streak < held) & (done - streak + held <= updates)

        start = 0, 0, (params, self._optimizer.init(params), buffer)
        done, streak, _ = jax.lax.while_loop(is_open, step, start)
        return jnp.where(streak == held, done - held + 1, -1)

    def shapley_values(
        self, key: jax.Array, mdp: MDP, chance_of_one: jax.Array, episodes: Episodes
    ) -> jax.Array:
        """Of episodes `[N, T]`, from each sample and its complement."""
        mask_key, play_key = jax.random.split(key)
        mask = episodes.state >= 0
        redrawn = credax.counterfactual_coalitions(mask_key, mask, self.samples)
        both = jnp.concatenate([redrawn, ~redrawn & mask[:, None]], 1)
        replays = play(
            play_key,
            mdp,
            chance_of_one,
            both.shape[:2],
            jax.tree.map(lambda x: x.T[..., None], episodes),
            both.transpose(2, 0, 1),
            shared_luck=self.shared_luck,
        )
        lost = jnp.tensordot(
            mdp.discount, episodes.reward.T[..., None] - replays.reward, 1
        )
        own, complement = jnp.split(lost, 2, -1)
        return credax.counterfactual_shapley(redrawn, own, mask, complement)

    def _update(
        self, key: jax.Array, mdp: MDP, params: Any, moments: Any, buffer: Any
    ) -> tuple[Any, ...]:
        play_key, draw_key, credit_key = jax.random.split(key, 3)
        old = _log_policy(params)
        episodes = jax.tree.map(
            jnp.transpose, play(play_key, mdp, jnp.exp(old[:, 1]), (BATCH,))
        )
        weights = jnp.ones(BATCH)
        if self.replay:
            draw = buffer.draw(draw_key, BATCH)
            episodes = optax.tree.where(
                draw.repeated[:, None], buffer.recall(draw), episodes
            )
            weights = draw.weights
        credit, advantages, targets = self._credit(credit_key, mdp, params, episodes)
        if self.replay:
            buffer = buffer.record(draw, episodes, credit)

        state, action, mask = episodes.state, episodes.action, episodes.state >= 0

        def loss(params: Any) -> jax.Array:
            new = _log_policy(params)
            terms = credax.clipped_surrogate(
                new[state, action], old[state, action], advantages, mask
            )
            if self.rule != "reinforce":
                terms += 0.5 * jnp.square(_apply(params[1])[state, 0] - targets)
                terms += 0.01 * (jnp.exp(new) * new).sum(-1)[state]
            return (weights[:, None] * terms).mean(where=mask)

        def epoch(_: int, carry: Any) -> Any:
            steps, moments = self._optimizer.update(jax.grad(loss)(carry[0]), carry[1])
            return optax.apply_updates(carry[0], steps), moments

        epochs = 1 if self.rule == "reinforce" else 4
        return *jax.lax.fori_loop(0, epochs, epoch, (params, moments)), buffer

    def _credit(
        self, key: jax.Array, mdp: MDP, params: Any, episodes: Episodes
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """What decides priority, the advantages, and the critic's targets."""
        mask, values = episodes.state >= 0, _apply(params[1])[episodes.state, 0]
        if self.rule == "reinforce":
            returns = mask * (episodes.reward @ mdp.discount)[:, None]
            return returns, returns, returns
        if self.rule == "ppo":
            gamma = mdp.discount[1]
            raw, targets = credax.gae(
                episodes.reward, values, mask, gamma=gamma, lam=0.95
            )
            scaled = credax.whiten if self.centred else scale_by_std
            return raw, scaled(raw, mask), targets
        chance_of_one = jnp.exp(_log_policy(params)[:, 1])
        shares = self.shapley_values(key, mdp, chance_of_one, episodes)
        raw = credax.gae(shares, values, mask, lam=0.95).advantages
        return shares, scale_by_std(raw, mask), credax.returns_to_go(shares, mask)

    def _first_buffer(self, key: jax.Array, mdp: MDP, params: Any) -> ReplayBuffer:
        """It holds one optimal episode."""
        optimal = jax.tree.map(
            jnp.transpose, play(key, mdp, 1.0 * (mdp.best == 1), (1,))
        )
        blank = jax.tree.map(lambda x: x.repeat(_BUFFER, 0), optimal)
        credit = self._credit(jax.random.fold_in(key, 3), mdp, params, optimal)[0]
        fresh = Draw(jnp.zeros(1, bool), jnp.zeros(1, int), jnp.ones(1))
        return ReplayBuffer.empty(blank, len(mdp.discount)).record(
            fresh, optimal, credit
        )

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        descent = optax.adam(self.learning_rate)  # The paper names none.
        return optax.chain(optax.clip_by_global_norm(0.5), descent)


def _table(key: jax.Array, states: int, outputs: int) -> _Network:
    return jnp.zeros((states, outputs))


def _network(key: jax.Array, states: int, outputs: int) -> _Network:
    """The last layer is small, so that the first policy is about uniform."""
    sizes = [(states, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, outputs)]
    layers = zip(jax.random.split(key, 3), sizes, (1, 1, 0.01), strict=True)
    return [
        (gain * jax.random.normal(own, size) / size[0] ** 0.5, jnp.zeros(size[1]))
        for own, size, gain in layers
    ]


def _apply(network: _Network) -> jax.Array:
    """On every state's one-hot code at once, which makes the first layer a table."""
    if not isinstance(network, list):
        return network
    (table, first_bias), (middle, second_bias), (head, last_bias) = network
    hidden = jnp.tanh(jnp.tanh(table + first_bias) @ middle + second_bias)
    return hidden @ head + last_bias


def _log_policy(params: tuple[_Network, _Network]) -> jax.Array:
    return jax.nn.log_softmax(_apply(params[0]))
