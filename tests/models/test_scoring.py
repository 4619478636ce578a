import numpy as np
import pytest

from credax.models import _scoring, score
from credax.models._prefix_tree import blocks, build_tree
from tests.support import slow_score, tiny_model


def branching_sequences(seed, count, longest=40):
    """Each sequence leaves an earlier one at a random place; some repeat or nest."""
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(32, size=longest // 2).tolist()]
    for _ in range(count - 1):
        parent = sequences[rng.integers(len(sequences))]
        tail = rng.integers(3, size=rng.integers(longest // 2)).tolist()
        sequences.append(
            (parent[: rng.integers(len(parent) + 1)] + tail)[:longest] or [1]
        )
    return sequences


@pytest.mark.parametrize("block_size", [1, 7, 192])
def test_scores_match_one_plain_pass_each(block_size):
    model, rng = tiny_model(), np.random.default_rng(block_size)
    contexts = branching_sequences(block_size, 70)
    targets = [rng.integers(3, size=rng.integers(6)).tolist() for _ in contexts]
    expected = [
        slow_score(model, *pair) for pair in zip(contexts, targets, strict=True)
    ]
    actual = score(model, contexts, targets, block_size=block_size)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_sequence_longer_than_the_smallest_cache():
    model, context = (
        tiny_model(),
        np.random.default_rng(0).integers(32, size=1100).tolist(),
    )
    actual = score(model, [context, context[:900]], [[5], [6, 7]])
    expected = [
        slow_score(model, context, [5]),
        slow_score(model, context[:900], [6, 7]),
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_one_token_answer_is_scored_whole():
    model = tiny_model()
    scores = score(model, [[4]] * 32, [[token] for token in range(32)])
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-5)


def test_each_distinct_prefix_is_read_once():
    sequences = branching_sequences(0, 50)
    _, read = _scoring.score_and_count(tiny_model(), sequences, [[0]] * 50)
    assert read == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})


def test_the_cache_does_not_grow_with_the_number_of_sequences():
    sequences = [np.array(s) for s in branching_sequences(1, 2000)]
    tree = build_tree(sequences, [1] * 2000)
    assert len(tree.tokens) > 5000
    assert max(block.mask.shape[1] for block in blocks(tree, 16)) <= 40 + 16


def test_new_lengths_do_not_compile_again():
    model = tiny_model()
    score(model, [[1, 2]], [[3]])
    score(model, [[1, 2]], [[3] * 60])
    before = _scoring._read_block._cache_size(), _scoring._read_head._cache_size()
    for seed in range(4):
        contexts = branching_sequences(seed, 10 + 20 * seed, longest=20 + 9 * seed)
        score(model, contexts, [[1] * (seed + 1)] * len(contexts))
    assert (
        _scoring._read_block._cache_size(),
        _scoring._read_head._cache_size(),
    ) == before


def test_nothing_to_score():
    assert score(tiny_model(), [], []).shape == (0,)
    assert score(tiny_model(), [[1]], [[]]).tolist() == [0]


@pytest.mark.parametrize(
    ("contexts", "targets", "message"),
    [
        ([[1], []], [[1], [1]], "context 1 is empty"),
        ([[1]], [[1], [2]], "1 contexts but 2 targets"),
        ([[1]], [[32]], "target 0 has ids outside 0 to 31"),
        (["text"], [[1]], "context 0 must be a list of token ids"),
        ([[1] * 4096], [[1]], "sequence 0 has 4097 tokens; the model reads 4096"),
    ],
)
def test_bad_sequences_are_refused(contexts, targets, message):
    with pytest.raises(ValueError, match=message):
        score(tiny_model(), contexts, targets)
