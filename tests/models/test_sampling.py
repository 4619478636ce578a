import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from credax import Tokens
from credax.models import StopRule, sample
from tests.support import slow_score, tiny_model


def pack(rows, width=24):
    return jax.tree.map(
        lambda *x: np.stack(x), *(Tokens.of(row, width) for row in rows)
    )


def unpack(tokens):
    return [Tokens(*row).tolist() for row in zip(*tokens, strict=True)]


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


@pytest.mark.parametrize(("repeats", "width"), [(1, 24), (21, 300), (42, 300)])
def test_a_cache_that_lasts_across_turns_matches_plain_passes(repeats, width):
    model, rows, cache = tiny_model(), [[1], [2, 3, 4, 5, 6, 7] * repeats, [8, 9]], None
    stop = StopRule.at_tokens(range(10), 32)
    for turn, active in enumerate([[1, 1, 1], [1, 0, 1], [1, 1, 1]]):
        result = sample(
            keys(3, turn),
            model,
            pack(rows, width),
            cache,
            max_tokens=4,
            stop=stop,
            active=jnp.array(active, bool),
            chunk_size=3,
        )
        actions, cache = unpack(result.tokens), result.cache
        assert [bool(action) for action in actions] == active
        expected = [
            slow_score(model, *pair) for pair in zip(rows, actions, strict=True)
        ]
        np.testing.assert_allclose(result.log_prob.sum(-1), expected, atol=1e-4)
        rows = [
            r + a + [20] * i for i, (r, a) in enumerate(zip(rows, actions, strict=True))
        ]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "max_tokens"), [(104, 4), (300, 4), (103, 200)])
def test_long_and_short_prompts_are_read_whole_in_any_room(width, max_tokens):
    model, rows = tiny_model(), [[2, 3, 4, 5] * 25, [8, 9]]
    result = sample(keys(2), model, pack(rows, width), max_tokens=max_tokens)
    pairs = zip(rows, unpack(result.tokens), strict=True)
    expected = [slow_score(model, *pair) for pair in pairs]
    np.testing.assert_allclose(result.log_prob.sum(-1), expected, rtol=1e-4)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_sampling_works_with_64_bit_defaults(temperature):
    model, context = tiny_model(), pack([[1, 2]], 300)
    with jax.enable_x64():
        result = sample(keys(1), model, context, max_tokens=2, temperature=temperature)
        total = float(result.log_prob.sum())
    [action] = unpack(result.tokens)
    assert total == pytest.approx(slow_score(model, [1, 2], action), abs=1e-4)


def test_cached_tokens_are_not_read_again():
    model = tiny_model()
    cache = sample(keys(1), model, pack([[1, 2, 3]]), max_tokens=1).cache
    real, hidden = (
        sample(keys(1), model, pack([[*start, 3, 4, 5]]), cache, max_tokens=1).log_prob
        for start in ([1, 2], [0, 0])
    )
    np.testing.assert_array_equal(real, hidden)


def test_frequencies_follow_the_tempered_distribution():
    model, draws = tiny_model(8), 4000
    result = sample(
        keys(draws), model, pack([[1, 2]] * draws, 3), max_tokens=1, temperature=2.0
    )
    expected = np.array(jax.nn.softmax(model(np.array([[1, 2]]))[0, -1] / 2), float)
    drawn = np.asarray(result.tokens.ids[:, 0])
    counts = np.bincount(drawn, minlength=8)
    assert (
        scipy.stats.chisquare(counts, draws * expected / expected.sum()).pvalue > 0.001
    )
    np.testing.assert_allclose(
        np.exp(result.log_prob[:, 0]), expected[drawn], atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("vocab_size", [7, 36, 1003])
def test_a_token_is_the_one_that_jax_draws_from_its_key(vocab_size):
    model, rows = tiny_model(vocab_size), 300
    result = sample(keys(rows), model, pack([[1, 2]] * rows, 3), max_tokens=1)
    logits = model([[1, 2]])[0, -1]
    expected = jax.vmap(
        lambda key: jax.random.categorical(jax.random.fold_in(key, 0), logits)
    )(keys(rows))
    np.testing.assert_array_equal(result.tokens.ids[:, 0], expected)


def test_a_greedy_tie_goes_to_the_first_token():
    model = jax.tree.map(jnp.zeros_like, tiny_model())
    legal = jnp.arange(32) >= jnp.array([0, 13, 31])[:, None, None]
    result = sample(
        keys(3), model, pack([[1]] * 3), max_tokens=1, temperature=0.0, legal=legal
    )
    assert unpack(result.tokens) == [[0], [13], [31]]


def test_temperature_zero_is_greedy():
    model, row = tiny_model(), [1, 2]
    result = sample(keys(1), model, pack([row]), max_tokens=3, temperature=0.0)
    for _ in range(3):
        row.append(int(model(np.array([row]))[0, -1].argmax()))
    assert unpack(result.tokens) == [row[2:]]


def test_a_row_does_not_depend_on_its_batch():
    model = tiny_model()
    together = sample(keys(2), model, pack([[1, 2], [3] * 9]), max_tokens=5)
    alone = sample(keys(2)[:1], model, pack([[1, 2]], 12), max_tokens=5)
    assert unpack(together.tokens)[0] == unpack(alone.tokens)[0]


def test_the_stop_token_is_an_action_even_if_it_is_the_padding_id():
    legal = (
        jnp.zeros((1, 4, 32), bool)
        .at[0, jnp.arange(4), jnp.array([7, 0, 9, 9])]
        .set(True)
    )
    stop = StopRule.at_tokens([0], 32)
    result = sample(
        keys(1), tiny_model(), pack([[1]]), max_tokens=4, stop=stop, legal=legal
    )
    assert unpack(result.tokens) == [[7, 0]]


def test_rows_stop_when_they_are_full():
    result = sample(keys(3), tiny_model(), pack([[1] * 22, [1] * 24, []]), max_tokens=5)
    assert result.tokens.length.tolist() == [2, 0, 0]


def test_stop_strings_are_found_however_they_are_tokenised(tokenizer):
    strings, rng = ["</search>", "</answer>"], np.random.default_rng(0)
    transitions = StopRule.at_strings(strings, tokenizer).transitions
    pieces = [
        "</",
        "<",
        "/",
        "search",
        "sea",
        "rch",
        "answer",
        ">",
        ">\n",
        " </search",
        "é",
    ]
    stops = 0
    for _ in range(600):
        ids = [i for piece in rng.choice(pieces, 10) for i in tokenizer.encode(piece)]
        state = 0
        for length, token in enumerate(ids, 1):
            state = transitions[state, token]
            assert (state == -1) == any(
                s in tokenizer.decode(ids[:length]) for s in strings
            )
            if state == -1:
                stops += 1
                break
    assert stops > 20
    assert (transitions[:, tokenizer.eos_token_id] == -1).all()
    with pytest.raises(ValueError, match="without spaces"):
        StopRule.at_strings(["the end"], tokenizer)
