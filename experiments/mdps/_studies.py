"""What is run on the MDPs, and when a run counts as a success."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from experiments.mdps._agents import BATCH, Agent
from experiments.mdps._tasks import MDP, fork, lock, skill_or_luck

_HELD_UPDATES = -(-200 // BATCH)
_RUNS_AT_ONCE = 10

AGENTS = {
    "φ-PPO": Agent(),
    "φ-PPO, fresh luck": Agent(shared_luck=False),
    "REINFORCE": Agent("reinforce"),
    "PPO": Agent("ppo"),
}
LOCK_AGENTS = {
    "φ-PPO with replay": Agent(samples=16, replay=True),
    "φ-PPO": Agent(samples=16),
    "PPO with replay": Agent("ppo", replay=True),
    "PPO": Agent("ppo"),
}


class Study(NamedTuple):
    """One row of a table."""

    task: str
    label: str
    mdp: MDP
    episodes: int
    runs: int
    agents: dict[str, Agent]
    rate: float = 0.1

    def name(self, agent: str) -> str:
        return f"{self.task}; {self.label}; {self.runs} runs; {agent}"

    def run(self, agent: str) -> list[int]:
        """For each run, the updates after which it had converged, or -1."""
        keys = jax.random.split(jax.random.key(0), self.runs)
        updates = self.episodes // BATCH
        sure = _train(self.agents[agent], updates, keys, self.mdp, self.rate)
        return converged(np.asarray(sure)).tolist()


def converged(sure: np.ndarray) -> np.ndarray:
    """The first update of `[runs, updates]` from which it held for 200 episodes."""
    held = np.lib.stride_tricks.sliding_window_view(sure, _HELD_UPDATES, -1).all(-1)
    return np.where(held.any(-1), held.argmax(-1) + 1, -1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _train(
    agent: Agent, updates: int, keys: jax.Array, mdp: MDP, rate: float
) -> jax.Array:
    agent = dataclasses.replace(agent, learning_rate=rate)
    mdp = jax.tree.map(jnp.asarray, mdp)
    one = functools.partial(agent.train, mdp=mdp, updates=updates)
    return jax.lax.map(one, keys, batch_size=_RUNS_AT_ONCE)


_SGD = {name: dataclasses.replace(a, optimizer="sgd") for name, a in AGENTS.items()}
STUDIES = (
    Study("fork", "Adam, 0.1", fork(), 1000, 1000, AGENTS),
    Study("fork", "Adam, 0.01", fork(), 1000, 100, AGENTS, 0.01),
    Study("fork", "Adam, 0.001", fork(), 1000, 100, AGENTS, 0.001),
    Study("fork", "SGD, 0.1", fork(), 1000, 100, _SGD),
    *(
        Study("skill", f"noise {sigma:g}, Adam, {rate}", mdp, 3000, 50, AGENTS, rate)
        for rate in (0.1, 0.01)
        for sigma in (0.0, 3.0)
        for mdp in [skill_or_luck(sigma)]
    ),
    *(
        Study("lock", f"{steps} steps", lock(steps), 10_000, 20, LOCK_AGENTS)
        for steps in (5, 10, 15, 20, 25)
    ),
)
