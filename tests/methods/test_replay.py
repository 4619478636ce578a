import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens, methods
from credax.methods import (
    MonteCarlo,
)
from credax.rollout import Policy, Probes
from credax.tasks import Spec, Step, Task
from tests.methods.support import (
    KEY,
    assign,
    close,
    exact,
    listed_credit,
    listed_episodes,
)
from tests.support import tiny_model


@pytest.mark.slow
def test_monte_carlo_steps_approach_the_exact_advantages():
    result, spent = listed_credit(MonteCarlo(continuations=400))
    close(result.turn_credit, exact("advantages"), atol=0.13)
    assert spent["fork"] > 400 * listed_episodes().turn_mask.sum()


@dataclasses.dataclass(frozen=True)
class Gate(Task):
    """Four binary actions. The first and third must be 1; a coin is paid at the end."""

    coin: float = 0.0

    @property
    def spec(self):
        return Spec(vocab_size=2, max_turns=4, max_action_tokens=1, max_length=6)

    def reset(self, key, problem):
        return Step(state=(jnp.int32(0), jnp.bool(True)), observation=Tokens.of([0]))

    def step(self, key, state, action):
        turn, open_ = state
        open_ &= (turn % 2 == 1) | (action.ids[0] == 1)
        won = (turn == 3) & open_
        return Step(
            state=(turn + 1, open_),
            observation=Tokens.of([]),
            reward=won + self.coin * (turn == 3) * jax.random.bernoulli(key),
            done=turn == 3,
            info={"success": won, "useful": turn == 2},
        )


def uniform_play(task, groups):
    policy = Policy(tiny_model(2, num_layers=1), temperature=1e6)
    play = jax.jit(
        lambda p: Probes(p, task, jnp.arange(groups), group_size=8).play(KEY)
    )
    return policy, play(policy)


@pytest.mark.slow
@pytest.mark.parametrize("proposer", ["judge", "departure", "random"])
def test_prover_pays_a_segment_what_it_adds_to_the_chance_of_success(proposer):
    policy, played = uniform_play(Gate(), 128)
    method = methods.ProVer(proposer=proposer, continuations=32)
    credit, tokens = assign(method, played, Gate(), policy)
    wins, bonus = np.asarray(played.returns), credit.evidence["bonus"]
    eligible = (wins.sum(-1) >= 1) & (wins.sum(-1) <= 3)
    of_source = bonus[np.arange(128), wins.argmax(-1)][eligible]
    assert bonus.sum() == pytest.approx(of_source.sum()) and not of_source[:, 3].any()
    assert tokens["fork"] <= eligible.sum() * 64 * 5
    centred = wins - wins.mean(-1, keepdims=True)
    np.testing.assert_allclose(
        credit.turn_credit, centred[..., None] + bonus, atol=1e-6
    )

    # The values before the four turns of a success are 1/4, 1/2, 1/2 and 1.
    paid = [tuple(np.flatnonzero(row)) for row in of_source]
    worth = {(0,): 0.25, (2,): 0.5, (0, 1): 0.25, (1, 2): 0.5, (0, 1, 2): 0.75}
    wanted = {"judge": [(2,)], "departure": [(0,)], "random": list(worth)}[proposer]
    for segment in wanted:
        sizes = of_source[[turns == segment for turns in paid]].max(-1)
        assert sizes.mean() == pytest.approx(worth[segment], abs=0.08)
    assert proposer == "random" or {len(turns) for turns in paid} <= {0, 1}


@pytest.mark.slow
def test_counterfactual_shapley_cancels_luck_only_when_it_is_shared():
    task = Gate(coin=1.0)
    policy, played = uniform_play(task, 1024)
    won = np.asarray(played.info["success"].any(-1))
    lucky = np.asarray(played.returns) - won == 1

    def mean_values(luck):
        method = methods.CounterfactualShapley(luck=luck, gamma=1, samples=2)
        credit, _ = assign(method, played, task, policy)
        assert np.std(credit.turn_credit) == pytest.approx(1, abs=1e-3)
        shares = credit.evidence["shapley"]
        return shares[won & lucky].mean(0), shares[won & ~lucky].mean(0)

    for values in mean_values("shared"):
        np.testing.assert_allclose(values, [0.375, 0, 0.375, 0], atol=0.06)
    # Redrawing all four repeats the episode once in 16, and else loses half a coin.
    # The four share that alike.
    high, low = mean_values("fresh")
    np.testing.assert_allclose(high - low, 15 / 64, atol=0.12)
