import functools
import itertools

import jax
import numpy as np
import pytest

import credax
from credax import Tokens
from credax.bridge import AnswerGame, Layout
from credax.games import Turns
from credax.methods import LAPO, ShapleyTurns
from credax.rollout import Policy, Probes
from credax.tasks import Hops
from tests.support import tiny_model

# The first row answers. The second is cut off after a tool's output.
ACTED = [[1, 0, 0, 1, 0, 1], [1, 1, 0, 0, 0, 0]]
REAL = [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0]]
RESPONSES = [[10, 11, 12, 20, 21, 30], [40, 41, 42, 0, 0, 0]]


def small_game(**changes):
    options = {
        "prompts": np.array([[0, 1], [2, 3]]),
        "prompt_mask": [[0, 1], [1, 1]],
        "responses": RESPONSES,
        "answers": [[7], [8, 9]],
        "lead_in": [5],
        "blank": [6, 6],
    }
    return AnswerGame(Layout(ACTED, 2, REAL), **options | changes)


def test_each_distinct_sequence_is_scored_once():
    asked = []

    def score(contexts, targets):
        asked.extend(zip(contexts, targets, strict=True))
        return [float(len(context)) for context in contexts]

    worth = small_game().worth(score, credax.leave_one_out_plan(3).masks)
    assert asked == [
        ([1, 10, 11, 12, 20, 21, 5], [7]),
        ([1, 6, 6, 20, 21, 5], [7]),
        ([1, 10, 11, 12, 6, 6, 5], [7]),
        ([2, 3, 40, 41, 42, 5], [8, 9]),
        ([2, 3, 6, 6, 5], [8, 9]),
    ]
    assert worth.tolist() == [[[7, 6, 7, 7], [3, 2.5, 3, 3]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "make_plan"),
    [(LAPO(), credax.leave_one_out_plan), (ShapleyTurns(), credax.shapley_plan)],
)
def test_a_flat_batch_gets_the_credit_that_the_trainer_gives(method, make_plan):
    task, key = Hops(legal_only=True, max_searches=3), jax.random.key(0)
    model = tiny_model(task.spec.vocab_size, num_layers=1)
    probes = Probes(Policy(model), task, np.arange(2), group_size=4)
    episodes = jax.jit(probes.play)(key)
    probes.tokens.clear()
    expected = jax.jit(lambda x: method.credit(key, None, probes, x))(episodes)

    order = np.array([5, 0, 3, 7, 1, 4, 6, 2])
    flat = jax.tree.map(lambda x: x.reshape(8, *x.shape[2:])[order], episodes)
    gold = jax.vmap(lambda key: task.gold(task.reset(key, 0).state))(flat.reset_key)
    layout = Layout(flat.action_mask[:, 0], flat.problem, flat.token_mask[:, 0])
    turns = layout.turn_mask.shape[-1]
    game = AnswerGame(
        layout,
        [[]] * 8,
        flat.tokens[:, 0],
        gold.answer.ids.tolist(),
        lead_in=gold.lead_in.ids[0],
        blank=gold.blank.ids[0],
        answered=layout.group(flat.info["answered"][:, :turns]),
    )
    plan = make_plan(turns, player_mask=game.eligible)
    gains = game.attribute(functools.partial(credax.models.score, model), plan).values
    returns = layout.group(flat.returns)
    ours = credax.lapo_advantages(returns, gains, game.eligible, layout.turn_mask)
    assert np.count_nonzero(gains) > 3
    np.testing.assert_allclose(
        layout.to_tokens(ours), expected.advantages.reshape(8, -1)[order], atol=1e-3
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt_mask": None}, "prompts may be padded: pass prompt_mask"),
        ({"answers": ["Oslo", "Bern"]}, "answers must be a list of token ids"),
        ({"answers": [[7]]}, "one entry for each of 2 rows, got 1"),
        ({"answers": [[7], []]}, "row 1 has an empty prompt or an empty answer"),
        ({"blank": "[DELETE]"}, "blank must be a list of token ids"),
        ({"responses": [[1], [2]]}, r"responses must be token ids of shape \(2, 6\)"),
        ({"eligible": [1, 0]}, r"eligible must have shape \(1, 2, 3\)"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        small_game(**changes)


def test_wrong_masks_and_scores_are_refused():
    with pytest.raises(ValueError, match=r"masks must have shape \[M, 3\]"):
        small_game().worth(None, [1, 0, 1])
    with pytest.raises(ValueError, match=r"score's result must have shape \(5,\)"):
        small_game().attribute(lambda contexts, targets: [0.0])


def test_an_answer_that_a_template_token_follows_is_in_no_context():
    layout = Layout([[1, 0, 1, 0], [1, 0, 1, 1]], 2, [[1] * 4] * 2)
    game = AnswerGame(layout, [[1]] * 2, [[2, 3, 9, 4], [2, 3, 5, 5]], [[9]] * 2)
    seen = []
    game.attribute(lambda contexts, _: seen.extend(contexts) or [0.0] * len(contexts))
    assert seen == [[1, 2, 3], [1]]


def test_a_tail_shorter_than_any_observation_is_the_templates():
    layout = Layout([[1, 0, 0, 1, 0], [1, 0, 0, 1, 1]], 2, [[1] * 5] * 2)
    game = AnswerGame(layout, [[1]] * 2, [[2, 4, 3, 7, 4], [2, 4, 3, 5, 5]], [[9]] * 2)
    assert game.eligible.tolist() == [[[1, 0], [1, 0]]]


def test_a_template_token_after_every_answer_is_noticed():
    layout, row = Layout([[1, 0, 1, 0]], 1, [[1] * 4]), ([[1]], [[2, 3, 9, 4]], [[9]])
    with pytest.raises(ValueError, match="pass answered="):
        AnswerGame(layout, *row)
    assert AnswerGame(layout, *row, answered=[[[0, 1]]]).eligible.tolist() == [[[1, 0]]]


@pytest.mark.parametrize("blank", [[], [90], [90, 91, 92]])
def test_contexts_are_those_of_joined_lists_in_numpy_and_under_jit(blank):
    prompt, parts, lead_in = [1, 2], [[3], [], [4, 5, 6], [7, 8]], [80, 81]
    turns, given = (
        Turns.of(prompt, *parts),
        (Tokens.of(lead_in, 3), Tokens.of(blank, 4)),
    )
    traced = jax.jit(lambda turns, keep: turns.context(keep, *given, width=16))
    for keep in itertools.product([False, True], repeat=4):
        shown = (x if kept else blank for x, kept in zip(parts, keep, strict=True) if x)
        expected = [*itertools.chain(prompt, *shown, lead_in)]
        assert turns.context(np.array(keep), *given).ids.tolist() == expected
        padded = traced(turns, np.array(keep))
        assert padded.tolist() == expected and not padded.ids[len(expected) :].any()
