"""The engine against the padded sampler and plain passes, on seeded random trees."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens
from credax.models import Engine, StopRule, sample, score, sizes
from credax.models._engine import _layerwise, _pool
from credax.models._engine._prefix_tree import build_tree, split_tree
from credax.models._engine._sizes import ACCELERATOR
from credax.models._scoring import score_on, scoring_engine
from tests.support import branching_sequences, prefixes, slow_score, tiny_model

MODEL = tiny_model()
STOP = StopRule.at_tokens([0, 1], 32)


def key_data(seed, count):
    return np.asarray(
        jax.random.key_data(jax.random.split(jax.random.key(seed), count))
    )


def arrays(sequences):
    return [np.array(sequence) for sequence in sequences]


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_knows_each_nodes_ancestors(seed):
    sequences = branching_sequences(seed, 30)
    tree = build_tree(arrays(sequences))
    assert [tree.tokens[path].tolist() for path in tree.paths] == sequences
    assert len(tree.tokens) == len(prefixes(sequences))
    seen = {n: set(p[: i + 1]) for p in tree.paths for i, n in enumerate(p)}
    nodes = np.arange(len(tree.tokens))
    for node in nodes:
        assert set(nodes[(nodes <= node) & (node < tree.end)]) == seen[node]
    some = np.unique(np.random.default_rng(seed).choice(nodes, 9))
    assert tree.ancestors(some).tolist() == sorted(set().union(*map(seen.get, some)))


def test_a_split_keeps_groups_whole_where_they_fit():
    groups = [[prompt] * 40 + [i] * 5 for i in range(4) for prompt in (7, 8, 9)]
    parts = split_tree(arrays(groups), nodes=110)
    assert [{groups[row][0] for row in rows} for rows in parts] == [{7}, {8}, {9}]
    assert max(map(len, split_tree(arrays(groups), 1000, rows=3))) == 3


def test_a_pool_that_grows_keeps_what_it_has_read(monkeypatch):
    monkeypatch.setattr(_pool, "sizes", lambda: sizes()._replace(pool=64))
    engine, sequences = Engine(4096), branching_sequences(0, 30)
    score_on(engine, MODEL, arrays(sequences[:1]), arrays([[3]]))
    scores = score_on(engine, MODEL, arrays(sequences), arrays([[3]] * 30))
    expected = [slow_score(MODEL, sequence, [3]) for sequence in sequences]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert 64 < engine.tokens <= len(prefixes(sequences)) + 30


@pytest.mark.parametrize("capacity", [64, 4096], ids=["evicting", "roomy"])
@pytest.mark.parametrize("temperature", [0.0, 0.7])
@pytest.mark.parametrize("burst", [1, 4])
def test_turns_are_sampled_as_in_padded_rows(capacity, temperature, burst, monkeypatch):
    monkeypatch.setattr(_pool, "sizes", lambda: sizes()._replace(burst=burst))
    contexts, engine = branching_sequences(3, 12, longest=20) * 2, Engine(capacity)
    rng = np.random.default_rng(0)
    for turn in range(3):
        keys = key_data(turn, len(contexts))
        legal = rng.random((len(contexts), 6, 32)) < 0.2
        legal[..., 2] = True
        options = {"temperature": temperature, "stop": STOP, "legal": legal}
        limits = np.minimum([44 - len(context) for context in contexts], 6)
        ours, log_prob = engine.sample(keys, MODEL, arrays(contexts), limits, **options)
        rows = jax.tree.map(
            lambda *x: jnp.stack(x), *(Tokens.of(c, 44) for c in contexts)
        )
        theirs = sample(
            jax.random.wrap_key_data(keys), MODEL, rows, max_tokens=6, **options
        )
        np.testing.assert_array_equal(ours.ids, theirs.tokens.ids)
        np.testing.assert_array_equal(ours.length, theirs.tokens.length)
        np.testing.assert_allclose(log_prob, theirs.log_prob, atol=1e-5)
        written = [Tokens(*row).tolist() for row in zip(*ours, strict=True)]
        contexts = [[*c, *w, 5, 6] for c, w in zip(contexts, written, strict=True)]


def test_an_accelerator_needs_few_dispatches_and_transfers_for_a_token(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(
        _pool, "sizes", lambda: sizes()._replace(burst=ACCELERATOR.burst)
    )
    model, prompts = tiny_model(num_layers=3), arrays([[3, n] for n in range(16)])

    def events(tokens):
        def run():
            limits = np.full(16, tokens)
            return Engine(4096).sample(key_data(0, 16), model, prompts, limits)

        run()
        with jax.profiler.trace(folder := tmp_path / str(tokens)):
            assert (run()[0].length == tokens).all()
        [file] = folder.rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(file)).planes
        names = [
            x.name for plane in planes for line in plane.lines for x in line.events
        ]
        kinds = "ParseArguments", "DevicePut", "np.asarray(jax.Array)"
        return np.array([names.count(kind) for kind in kinds])

    dispatches, sent, fetched = (events(80) - events(16)) / 64
    assert 0 < dispatches <= 2 and sent > 0 and fetched > 0 and sent + fetched <= 2


def test_rollouts_that_act_alike_are_run_once_and_not_read_again():
    engine, prompt, limits = Engine(4096), np.arange(3, 23), np.full(16, 4)
    legal = np.broadcast_to(np.arange(32) < 2, (16, 4, 32))
    written, _ = engine.sample(
        key_data(0, 16), MODEL, [prompt] * 16, limits, legal=legal
    )
    episodes = [[*prompt, *ids] for ids in written.ids]
    assert engine.tokens == len(prefixes(e[:-1] for e in episodes)) <= 20 + 2 + 4 + 8

    scores = score_on(engine, MODEL, [[*e, 9] for e in episodes], [[4]] * 16)
    assert engine.tokens == len(prefixes([*e, 9] for e in episodes))
    expected = [slow_score(MODEL, [*e, 9], [4]) for e in episodes]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_models_share_a_small_pool_but_no_keys(seed):
    engine, models = Engine(64), [MODEL, tiny_model(seed=1)]
    sequences, rng = branching_sequences(seed, 40), np.random.default_rng(seed)
    for model in 3 * models:
        contexts = [sequences[i] for i in rng.integers(40, size=8)]
        targets = [rng.integers(3, size=rng.integers(1, 5)).tolist() for _ in contexts]
        expected = [slow_score(model, *x) for x in zip(contexts, targets, strict=True)]
        actual = score_on(engine, model, contexts, targets)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert {len(layer.keys) for layer in engine._pools[0]._pool} == {64}


def test_the_pool_grows_for_a_sequence_that_it_cannot_hold():
    engine, context = Engine(16), list(range(30)) * 3
    for length in (5, 90, 7):
        actual = score_on(engine, MODEL, [context[:length]], [[1, 2]])
        expected = slow_score(MODEL, context[:length], [1, 2])
        np.testing.assert_allclose(actual, [expected], atol=1e-4)


def test_blocks_shrink_where_they_would_see_many_keys(monkeypatch):
    monkeypatch.setattr(_pool, "BLOCK_KEYS", 16)
    areas, run = [], _pool.Pool._pass

    def watched(self, layers, placed, nodes, keys, width):
        areas.append(keys.size * width)
        return run(self, layers, placed, nodes, keys, width)

    monkeypatch.setattr(_pool.Pool, "_pass", watched)
    contexts = np.random.default_rng(0).integers(32, size=(3, 200)).tolist()
    expected = [slow_score(MODEL, context, [1, 2]) for context in contexts]
    actual = score_on(Engine(1024), MODEL, contexts, [[1, 2]] * 3)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert max(areas) <= 512 * 16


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
    score_on(engine := scoring_engine(), tiny_model(), sequences, [[0]] * 50)
    assert engine.tokens == len(prefixes(sequences))


def test_the_cache_does_not_grow_with_the_number_of_sequences():
    sequences = branching_sequences(1, 2000)
    score_on(engine := scoring_engine(), tiny_model(), sequences, [[0]] * 2000)
    assert engine.tokens > 5000
    assert len(engine._pools[0]._pool[0].keys) == 4096


def test_many_lengths_share_a_few_programs():
    model, before = tiny_model(), _layerwise.in_pool._cache_size()
    for length in range(1, 129, 3):
        score(model, [[1] * length], [[3]])
    assert _layerwise.in_pool._cache_size() - before <= 4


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
