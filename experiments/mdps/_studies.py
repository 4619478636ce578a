"""What is run on the MDPs, and when a run counts as a success."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from experiments.mdps._agents import BATCH, Agent
from experiments.mdps._tasks import MDP, fork, lock, skill_or_luck

_HELD = 200

AGENTS = {
    "φ-PPO": Agent(),
    "φ-PPO, fresh luck": Agent(shared_luck=False),
    "REINFORCE": Agent("reinforce"),
    "PPO": Agent("ppo"),
    "PPO, not centred": Agent("ppo", centred=False),
}
LOCK_AGENTS = {
    "φ-PPO with replay": Agent(samples=16, replay=True),
    "φ-PPO": Agent(samples=16),
    "PPO with replay": Agent("ppo", replay=True),
    "PPO": Agent("ppo"),
}


class Study(NamedTuple):
    """One row of a table. The budget, and the 200 that a run must hold, are `unit`s."""

    task: str
    variant: str
    mdp: MDP
    budget: int
    runs: int
    agents: dict[str, Agent]
    policy: str = "logits"  # Or `network`.
    unit: str = "episodes"  # Or `updates`.

    @property
    def label(self) -> str:
        parts = self.variant, self.policy, f"{self.budget:,} {self.unit}"
        return ", ".join(filter(None, parts))

    @property
    def per_update(self) -> int:
        return BATCH if self.unit == "episodes" else 1

    def name(self, agent: str) -> str:
        return f"{self.task}; {self.label}; {self.runs} runs; {agent}"

    def run(self, name: str) -> list[int]:
        """For each run, the updates after which it had converged, or -1."""
        agent = dataclasses.replace(self.agents[name], tabular=self.policy == "logits")
        keys = jax.random.split(jax.random.key(0), self.runs)
        limits = self.budget // self.per_update, -(-_HELD // self.per_update)
        return list(_train(agent, keys, self.mdp, *limits).tolist())


@functools.partial(jax.jit, static_argnums=0)
def _train(
    agent: Agent, keys: jax.Array, mdp: MDP, updates: int, held: int
) -> jax.Array:
    mdp = jax.tree.map(jnp.asarray, mdp)
    return jax.lax.map(lambda key: agent.train(key, mdp, updates, held), keys)


_POLICIES = ("network", "logits")
STUDIES = (
    *(Study("fork", "", fork(), 1000, 1000, AGENTS, x) for x in _POLICIES),
    *(Study("fork", "", fork(), 1000, 40, AGENTS, x, "updates") for x in _POLICIES),
    *(
        Study(
            "skill", f"noise {sigma}", skill_or_luck(sigma * 1.0), 3000, 50, AGENTS, x
        )
        for x in _POLICIES
        for sigma in (0, 3)
    ),
    *(
        Study(
            "lock",
            f"{n} steps{kind}",
            lock(n, varied=bool(kind)),
            10_000,
            20,
            LOCK_AGENTS,
            x,
        )
        for x, kind in (("network", ""), ("network", ", varied"), ("logits", ""))
        for n in (5, 10, 15, 25)
    ),
)
