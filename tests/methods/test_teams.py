"""Each method's evidence, held against what the episodes and the rules say."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import methods
from credax.methods._teams._marginal import _backgrounds
from credax.rollout import Policy, Probes, coalition_returns
from credax.tasks import Crew
from tests.support import tiny_model

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def crew(team, slots=1, **options):
    return Crew(team=team, team_options=options, num_slots=slots, num_digits=2)


def policy_for(task, seed=0):
    return Policy(tiny_model(task.spec.vocab_size, seed, num_layers=1))


def run(method, task, also=lambda *_: None, group_size=8, reference=None):
    """The episodes, their credit, the method's next state and what `also` gives."""
    method.check(task)

    @jax.jit
    def step(policy):
        probes = Probes(
            policy, task, jnp.arange(4), group_size=group_size, reference=reference
        )
        state = method.prepare(method.init(KEY, policy), probes)
        played = method.collect(KEY, state, probes)
        credit = method.credit(jax.random.key(1), state, probes, played)
        state = method.update(KEY, state, played, credit)
        return played, credit, state, also(policy, task, played)

    results = step(policy_for(task))
    assert results[1].turn_credit.any()
    return results


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def every_coalition(policy, task, played):
    masks = list(itertools.product([0, 1], repeat=len(task.role_names)))
    worth = coalition_returns(policy, task, played, jnp.array(masks))
    return worth.reshape(*worth.shape[:2], *[2] * len(masks[0]))


def test_agent_shapley_is_the_mean_over_orders_of_what_an_agent_adds():
    task = crew("planner", workers=2)
    _, credit, _, worth = run(methods.AgentShapley(), task, every_coalition)
    shares = np.zeros((4, 8, 3))
    for order in itertools.permutations(range(3)):
        present = [0, 0, 0]
        for agent in order:
            shares[..., agent] -= worth[:, :, *present] / 6
            present[agent] = 1
            shares[..., agent] += worth[:, :, *present] / 6
    close(credit.evidence["shapley"], shares[..., [1, 2, 0]])


def test_sampled_shapley_serves_a_team_too_large_for_the_exact():
    method, task = methods.AgentShapley(budget=34), crew("voters", size=9)
    played, credit, *_ = run(method, task, group_size=2)
    close(credit.evidence["shapley"].sum(-1), played.returns)


def test_sharp_replays_without_each_worker_and_counts_its_valid_searches():
    task = crew("planner", workers=2, searches=1)
    played, credit, _, worth = run(methods.SHARP(), task, every_coalition)
    without = jnp.stack([worth[..., 1, 0, 1], worth[..., 1, 1, 0]], -1)
    valid = jnp.insert(1.0 - played.info["malformed"][..., [1, 4]], 0, 0, -1)
    expected = credax.sharp_advantages(played.returns, without, None, valid)
    close(credit.turn_credit, expected[..., [0, 1, 1, 0, 2, 2, 0]])


def test_ccpo_starts_from_the_plain_gap_and_then_keeps_its_history():
    task = crew("thinker_solver")
    played, credit, history, worth = run(methods.CCPO(), task, every_coalition)
    gap = played.returns - worth[..., 0, 1]
    close(credit.turn_credit[..., 0], credax.grpo_advantages(gap))
    close(credit.turn_credit[..., 1], credax.grpo_advantages(played.returns))
    close(history.mean[0], gap.mean())


def test_ccpo_voting_counts_the_vote_again_without_each():
    played, credit, *_ = run(methods.CCPOVoting(), crew("voters"))
    right = played.info["score"]
    # Two voters tie if they differ, which is worth a half.
    close(credit.evidence["without"], (right.sum(-1, keepdims=True) - right) / 2)


def test_sepo_reads_the_ratings_and_does_not_train_them():
    played, credit, *_ = run(methods.SEPO(), crew("thinker_solver", ratings=True))
    first, second = played.info["rating"][..., 2], played.info["rating"][..., 3]
    expected = credax.sepo_advantages(2 * played.returns - 1, first, second)
    close(credit.turn_credit, jnp.pad(expected, [(0, 0), (0, 0), (0, 2)]))
    assert len(np.unique(first)) > 3


def test_blame_falls_on_the_first_lie_and_its_pairs_descend_the_dpo_loss():
    task = crew("planner", workers=2)
    method = methods.RewardAndBlame(blame_weight=0, preference_weight=1, beta=0.5)
    policy, reference = policy_for(task), policy_for(task, seed=1)
    played, credit, *_ = run(method, task, reference=reference)
    lost, chosen = played.returns == 0, credit.extra.trajectory
    close(credit.evidence["share"].sum(-1), played.returns)
    first_lie = played.info["off_track"].argmax(-1)
    assert (credit.evidence["blame"].argmin(-1) == first_lie)[lost].all()
    paired = chosen.action_mask.any((-2, -1))
    assert 0 < paired.sum() <= lost.sum() and (chosen.returns[paired] == 1).all()

    at_error = played.to_tokens(credit.evidence["blame"] < 0) * paired[..., None, None]
    rejected = dataclasses.replace(played, action_mask=at_error != 0)

    def dpo(policy):
        ratios = [
            (
                policy.score_actions(x).log_prob - reference.score_actions(x).log_prob
            ).sum((-2, -1))
            for x in (chosen, rejected)
        ]
        return -(paired * jax.nn.log_sigmoid(0.5 * (ratios[0] - ratios[1]))).sum()

    def surrogate(policy):
        own = credit.advantages * lost[..., None, None]
        terms = own * policy.score_actions(played).log_prob
        terms += credit.extra.advantages * policy.score_actions(chosen).log_prob
        return -terms.sum()

    jax.tree.map(
        close, *jax.jit(lambda p: [jax.grad(f)(p) for f in (dpo, surrogate)])(policy)
    )


def test_the_routers_chances_are_those_with_which_it_chose():
    played, credit, critic, _ = run(methods.MarginalPG(), crew("router"))
    chance, chosen = credit.evidence["chance"], credit.evidence["chosen"]
    close((chance * chosen).sum(-1), jnp.exp(played.to_turns(played.log_prob)[..., -1]))
    close(chance.sum(-1), 1)
    assert critic.params["head"].any()


def test_the_masked_critic_sees_nothing_that_a_turn_can_sway():
    task = crew("planner", workers=2)
    played, *_ = run(methods.MaskedCritic(reruns=0.5), task)
    episode, (ids, length) = played[0, 0], _backgrounds(played)
    rows = zip(episode.tokens, episode.token_mask, strict=True)
    planner, first, second = (row[mask].tolist() for row, mask in rows)
    seen = [row[:n].tolist() for row, n in zip(ids[0, 0], length[0, 0], strict=True)]
    assert seen[0] == first[:-1] + second and seen[1] == first + second[:-1]
    assert seen[2] == planner[:-1] + first + second


def test_dac_answers_each_search_several_times_and_pays_by_the_table():
    played, credit, *_ = run(methods.DAC(), crew("searcher", searches=2), group_size=16)
    searches = played.tokens[..., 0, :].reshape(4, 4, 4, -1)
    assert (searches == searches[:, :, :1]).all()
    last = {name: x[..., -1] for name, x in played.info.items()}
    paid = credit.evidence["reward"]
    close(
        paid[..., -1], jnp.where(last["abstained"], ~last["sufficient"], played.returns)
    )
    accepted = (last["sufficient"] & ~last["abstained"])[:, ::4]
    close(paid[:, ::4, :-1].sum(-1), accepted)
    assert accepted.any() and last["refused"].any()


def test_ilr_with_right_or_wrong_answers_is_grpo_for_each_peer():
    played, credit, *_ = run(methods.ILR(), crew("peers"))
    plain = credax.grpo_advantages(played.info["score"][..., -2:].mT, ddof=0).mT
    close(credit.turn_credit, jnp.tile(plain, 3))


@pytest.mark.parametrize("variant", ["reward", "assisted"])
def test_c3_compares_a_message_only_with_its_siblings(variant):
    method = methods.C3(variant=variant, alpha=0.0)
    played, credit, *_ = run(method, crew("thinker_solver"))
    plans = played.tokens[..., 0, :].reshape(4, 2, 4, -1)
    assert (plans == plans[:, :, :1]).all()
    leaves = played.returns.reshape(4, 2, 4)
    by_plan = credax.rloo_advantages(leaves.mean(-1)).repeat(4, -1)
    close(credit.turn_credit[..., 0], by_plan)
    close(credit.turn_credit[..., 1], credax.rloo_advantages(leaves).reshape(4, 8))
