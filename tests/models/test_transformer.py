import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from credax.models import Rope, Sight
from credax.models._features import Places, padded_features, read_features
from tests.support import tiny_model


@pytest.fixture
def kernel_calls(monkeypatch):
    """How JAX's attention was told of padding. Like cuDNN, it may leave NaN there."""
    told, real = set(), jax.nn.dot_product_attention

    def kernel(*arrays, **options):
        told.update(options.keys() & {"mask", "key_value_seq_lengths"})
        mixed = real(*arrays, **options)
        lengths = options.get("query_seq_lengths", np.array([mixed.shape[1]]))
        is_padding = jnp.arange(mixed.shape[1]) >= lengths[:, None]
        return jnp.where(is_padding[..., None, None], jnp.nan, mixed)

    monkeypatch.setattr(jax.nn, "dot_product_attention", kernel)
    return told


def test_a_row_reads_the_same_alone_batched_or_padded_on_either_side():
    model, row = tiny_model(), [3, 1, 4, 1, 5]
    tokens = np.array([[999, -7, *row], [*row, 999, -7]])
    mask = (tokens >= 0) & (tokens < 32)
    padded, alone = model(tokens, mask), model(np.array([row]))[0]
    np.testing.assert_allclose(padded[0, 2:], alone, atol=1e-5)
    np.testing.assert_allclose(padded[1, :5], alone, atol=1e-5)
    assert np.isfinite(padded).all()


def test_rematerialisation_keeps_the_gradient_and_saves_less():
    tokens = jnp.arange(64).reshape(2, 32) % 32

    def run(remat):
        _, backward = jax.vjp(lambda m: m(tokens).std(), tiny_model(remat=remat))
        saved = sum(leaf.size for leaf in jax.tree.leaves(backward))
        return saved, jax.tree.leaves(backward(jnp.float32(1)))

    (kept, expected), (fewer, actual) = run(False), run(True)
    assert fewer < kept / 3
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


@pytest.mark.parametrize("window", [0, 3])
def test_a_fused_kernel_gets_lengths_and_no_mask_unless_a_window_hides_keys(
    kernel_calls, window
):
    tokens = np.arange(21).reshape(3, 7)
    mask = np.array([[0, 0, 1, 1, 1, 1, 1], [1, 1, 0, 1, 1, 1, 0], [0] * 7], bool)
    options = {"sights": (Sight(Rope(), window),) * 2, "head_dim": 6}
    fused = tiny_model(**options, fused_attention=True)(tokens, mask)
    plain = tiny_model(**options)(tokens, mask)
    np.testing.assert_allclose(fused[mask], plain[mask], atol=1e-5)
    assert np.isfinite(fused).all()
    assert kernel_calls == {"mask" if window else "key_value_seq_lengths"}


@pytest.mark.parametrize("fused", [False, True])
def test_a_mask_of_one_row_serves_all_and_one_of_another_shape_is_refused(fused):
    model, tokens = tiny_model(fused_attention=fused), np.ones((3, 6), np.int32)
    hidden = jax.eval_shape(model.encode, tokens, np.ones((1, 6), bool))
    assert hidden.shape[:2] == (3, 6)
    for shape in [(2, 6), (3, 5), (3, 8)]:
        with pytest.raises(ValueError, match="broadcasting"):
            model.encode(tokens, np.ones(shape, bool))


@pytest.mark.parametrize("branches", [False, True])
def test_a_pack_that_is_one_sequence_needs_no_mask(kernel_calls, branches):
    ids = np.ones((2, 9), np.int32).cumsum(-1)
    ids[1, 4:] += branches
    wanted = np.ones(4, bool)
    places = Places(ids, np.array([9, 6]), *np.divmod([0, 8, 11, 14], 9), wanted)
    fused = read_features(tiny_model(head_dim=6, fused_attention=True), places)[0]
    plain = padded_features(tiny_model(head_dim=6), places)
    np.testing.assert_allclose(fused, plain, atol=1e-5)
    assert kernel_calls == {"mask" if branches else "key_value_seq_lengths"}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize("length", [7, 64])
def test_fused_attention_gives_the_same_logits_and_gradient(dtype, error, length):
    """On an NVIDIA GPU, bfloat16 goes through cuDNN."""
    tokens = jax.random.randint(jax.random.key(0), (2, length), 0, 32)
    mask = jnp.ones((2, length), bool).at[0, :3].set(False).at[1, -2:].set(False)

    @jax.jit
    def read(model):
        logits, backward = jax.vjp(lambda m: m(tokens, mask) * mask[..., None], model)
        return logits, ravel_pytree(backward(jax.nn.one_hot(tokens, 32)))[0]

    options = {"dtype": dtype, "head_dim": 16}
    plain = read(tiny_model(**options))
    fused = read(tiny_model(**options, fused_attention=True))
    for a, b in zip(fused, plain, strict=True):
        assert 0 < np.linalg.norm(a - b) < error * np.linalg.norm(b)


def test_impossible_sizes_are_refused():
    with pytest.raises(
        ValueError, match=r"num_kv_heads \(3\) must divide num_heads \(4\)"
    ):
        tiny_model(num_kv_heads=3)
