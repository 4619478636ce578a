import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from credax.bridge import Layout, number_states

ACTED = np.array([[1, 1, 0, 1, 0, 0], [0, 1, 0, 0, 0, 0], [1, 0, 1, 0, 1, 0], [0] * 6])
REAL = np.array([[1, 1, 1, 1, 1, 0], [1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [0] * 6])
IDS = ["b", "a", "b", "b"]


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (np.ndarray.tolist, np.ndarray),
        (lambda x: x.astype(bool), np.ndarray),
        (jnp.asarray, jax.Array),
        (torch.tensor, torch.Tensor),
        (lambda x: torch.tensor(x).bfloat16().requires_grad_(), torch.Tensor),
    ],
)
def test_a_batch_goes_there_and_back_in_its_own_kind(convert, kind):
    layout = Layout(convert(ACTED), IDS, convert(REAL))
    assert layout.turn_mask.sum(-1).tolist() == [[2, 3, 0], [1, 0, 0]]
    assert layout.observed.sum(-1).tolist() == [[2, 2, 0], [0, 0, 0]]
    rewards = convert(REAL * (ACTED.cumsum(-1) > 0))
    assert layout.turn_rewards(rewards)[:, 0].tolist() == [[3, 2, 0], [1, 0, 0]]

    tokens = layout.to_tokens(np.where(layout.turn_mask, [0.5, 2, 3], np.nan))
    assert isinstance(tokens, kind) and "float32" in str(tokens.dtype)
    assert tokens[0].tolist() == [0.5, 0.5, 0, 2, 0, 0]
    assert tokens[2].tolist() == [0.5, 0, 2, 0, 3, 0] and not tokens[3].any()
    assert layout.to_tokens([[1, 2, 3], [4, 5, 6]]).sum(-1).tolist() == [3, 4, 6, 0]
    assert layout.ungroup(layout.group(convert(REAL))).tolist() == REAL.tolist()


@pytest.mark.parametrize(
    "ids",
    [
        np.array(IDS, object),
        np.array([2**40 + 1, 1, 2**40 + 1, 2**40 + 1]),
        torch.tensor([9, -3, 9, 9]),
        list(torch.tensor([9, -3, 9, 9])),
        [("x", 1), ("x", 2), ("x", 1), ("x", 1)],
    ],
)
def test_any_labels_name_groups(ids):
    assert Layout(ACTED, ids).group([1, 2, 3, 4]).tolist() == [[1, 3, 4], [2, 0, 0]]


def test_consecutive_groups_with_a_reward_for_each_row():
    rewards = Layout(ACTED, 2).turn_rewards([True, 2, 3, np.nan])
    assert rewards.tolist() == [[[0, 1, 0], [2, 0, 0]], [[0, 0, 3], [0, 0, 0]]]


def test_a_reward_on_tool_output_is_counted_or_refused():
    rewards = np.where(REAL, 0, np.nan)
    rewards[0, 4] = 1
    assert Layout(ACTED, IDS, REAL).turn_rewards(rewards)[0, 0].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="row 0 has a reward where response_mask is 0"):
        Layout(ACTED, IDS).turn_rewards(rewards)
    with pytest.raises(ValueError, match="row 1 has a reward"):
        Layout(ACTED, IDS, REAL).turn_rewards(REAL)


def test_max_turns_fixes_the_shape():
    layout = Layout(ACTED, IDS, max_turns=8)
    assert layout.turn_rewards([1, 2, 3, 4]).shape == (2, 3, 8)
    assert layout.to_tokens(layout.turn_mask).tolist() == ACTED.tolist()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: Layout(ACTED[0], IDS), r"response_mask must have shape \[rows, L\]"),
        (lambda: Layout(7 * ACTED, IDS), "only 0 and 1"),
        (lambda: Layout([[1], [1, 0]], 2), "padded to a rectangle"),
        (lambda: Layout(ACTED, IDS[1:]), r"group_ids must have shape \(4,\)"),
        (lambda: Layout(ACTED, [0, None, 1, 1]), "no usable id for row 1"),
        (lambda: Layout(ACTED, None), "group_ids must have shape"),
        (lambda: Layout(ACTED, 2, max_turns=2), "row 2 has 3 turns"),
        (lambda: Layout(ACTED, 2).group([2**40] * 4), "do not fit 32 bits"),
        (lambda: Layout(ACTED, 3), "4 rows do not make groups of 3"),
        (lambda: Layout(ACTED, 2, REAL[:, 1:]), r"token_mask must have shape \(4, 6\)"),
        (lambda: Layout(REAL, 2, ACTED), "row 0 has response_mask 1 where token_mask"),
        (lambda: Layout(ACTED, 2).turn_rewards([1, 2]), r"shape \(4,\) or \(4, 6\)"),
        (
            lambda: Layout(ACTED, 2).turn_rewards([0, np.nan, 0, 0]),
            "row 1 .* not finite",
        ),
        (lambda: Layout(ACTED, 2).to_tokens(ACTED), r"shape \(2, 2, 3\) or \(2, 2\)"),
        (lambda: Layout(ACTED, 2).ungroup(ACTED), r"start with the axes \(2, 2\)"),
        (lambda: number_states(["hall"]), "a list of texts for each episode"),
    ],
)
def test_bad_input_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        bad()


def test_similar_observations_join_the_first_cluster_that_fits():
    seen = [["you see 3 doors", "a dark cellar"], ["you see 4 doors"]]
    assert number_states(seen).tolist() == [[0, 1], [2, -1]]
    assert number_states(seen, similarity=0.9).tolist() == [[0, 1], [0, -1]]
