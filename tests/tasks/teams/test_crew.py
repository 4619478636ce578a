import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax.rollout import coalition_returns, demonstrate
from credax.tasks import Crew

KEY = jax.random.key(0)
FLAWLESS = {"sloppiness": 0, "laziness": 0}
PLANTED = ("redundant", "necessary", "free_rider", "saboteur")


def scripted(task, episodes=256):
    return jax.jit(lambda: demonstrate(KEY, task, jnp.arange(episodes)))()


@pytest.mark.slow
def test_shapley_tells_the_planted_agents_apart_where_leave_one_out_cannot():
    task = Crew(planted=PLANTED, **FLAWLESS)
    played, whole = scripted(task), credax.shapley_plan(7)
    masks = jnp.concatenate([whole.masks, ~jnp.eye(7, dtype=bool)])
    worth = jax.jit(lambda x: coalition_returns(None, task, x, masks))(played)[:, 0]
    shares = np.asarray(whole.attribute(worth[:, :128]).values)
    missed = np.asarray(played.returns - worth[:, 128:])

    np.testing.assert_allclose(shares[:, 1], shares[:, 2], atol=1e-6)
    assert not missed[:, 1:3].any() and shares[:, 1].mean() > 0.03
    assert missed[:, 3:5].mean(0).min() > shares[:, 3:5].mean(0).max() > 0.1
    assert not shares[:, 5].any()
    assert shares[:, 6].max() <= 1e-6 and shares[:, 6].mean() < -0.05
    # Nobody answers in the empty coalition.
    np.testing.assert_allclose(shares.sum(-1), played.returns[:, 0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("team", "options"),
    [
        ("planner", {"workers": 3, "searches": 1}),
        ("thinker_solver", {"ratings": True}),
        ("searcher", {"hard_positives": 2}),
        ("voters", {}),
        ("router", {}),
        ("peers", {}),
    ],
)
def test_every_shape_can_be_won_by_legal_actions_within_its_contexts(team, options):
    glimpse = 1.0 if team in ("voters", "router", "peers") else None
    task = Crew(team=team, team_options=options, glimpse=glimpse, **FLAWLESS)
    played = jax.device_get(scripted(task, 32))
    assert played.returns == pytest.approx(1) and not played.truncated.any()
    actions, _ = played.actions(task.spec.max_action_tokens)
    legal = np.take_along_axis(played.legal, np.asarray(actions.ids)[..., None], -1)
    assert legal[..., 0][np.asarray(actions.mask)].all()


@pytest.mark.slow
def test_an_agent_sees_only_its_clue_and_what_it_is_told():
    task = Crew(num_slots=2, team_options={"workers": 2}, **FLAWLESS)
    episode = jax.device_get(scripted(task, 1)[0, 0])
    planner, first, second = (
        task.decode(ids[mask].tolist()).split()
        for ids, mask in zip(episode.tokens, episode.token_mask, strict=True)
    )
    claims = [first[-2], second[-1]]
    assert first[:2] == ["@worker_a", f"fact:{claims[0]}"] and first[-1] == "pass"
    assert second[:2] == ["@worker_b", f"fact:{claims[1]}"]
    told = ["@worker_a", claims[0], "@worker_b", claims[1]]
    assert planner == ["@planner", *told, "answer:", *claims]


@pytest.mark.slow
def test_the_shares_of_harmful_and_idle_turns_are_the_demonstrators_habits():
    played = scripted(Crew(sloppiness=0.3, laziness=0.1), 2048)
    shares = [played.info[f"{x}_share"].sum(-1).mean() for x in ("harmful", "idle")]
    np.testing.assert_allclose(shares, [0.3, 0.1], atol=0.02)
    # A slot is right if it was told, or kept back and then guessed.
    assert played.returns.mean() == pytest.approx((0.6 + 0.1 / 4) ** 3, abs=0.03)


@pytest.mark.slow
def test_a_skim_is_sufficient_but_leaves_the_generator_to_guess():
    options = {"searches": 1, "abstain": False}
    task = Crew(
        team="searcher", team_options=options, num_slots=1, sloppiness=1, laziness=0
    )
    played = scripted(task, 1024)
    assert played.info["sufficient"].all()
    assert played.returns.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planted": ("sabotuer",)}, "did you mean 'saboteur'"),
        ({"planted": PLANTED, "num_slots": 2}, "need num_slots of 3"),
        ({"planted": ("saboteur",), "team": "voters"}, "use the planner team"),
        ({"team": "voter"}, "did you mean 'voters'"),
        ({"team_options": {"worker": 2}}, "team_options.worker"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Crew(**options)
