import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from credax.models import add_lora, load_pretrained, save_pretrained, score
from tests.support import SMOL

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
CASES = {
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    ),
    "llama-dynamic": (
        "llama",
        {"rope_parameters": {"rope_type": "dynamic", "factor": 3.0}},
    ),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 24}),
}
TOKENS = np.random.default_rng(0).integers(64, size=(2, 100))


def random_checkpoint(folder, case, dtype=torch.float32):
    family, settings = CASES[case]
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=64,
        hidden_size=64,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        **json.loads(json.dumps(settings)),
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        # Large enough that a missed bias, norm or RoPE scaling shows.
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 1


def peer_logits(folder, tokens=TOKENS):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    )
    return model(torch.tensor(tokens)).logits.detach().numpy()


def logits(model, tokens=TOKENS):
    return jax.jit(lambda model: model(tokens))(model)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sharded_checkpoints_and_their_exports_match_transformers(tmp_path, case):
    random_checkpoint(tmp_path / "in", case)
    expected = peer_logits(tmp_path / "in")
    model, tokenizer = load_pretrained(tmp_path / "in")
    assert tokenizer is None
    np.testing.assert_allclose(logits(model), expected, atol=2e-4)
    save_pretrained(model, None, tmp_path / "out")
    np.testing.assert_array_equal(peer_logits(tmp_path / "out"), expected)


def test_the_config_layout_of_transformers_4(tmp_path):
    random_checkpoint(tmp_path, "qwen2-yarn")
    expected = peer_logits(tmp_path)
    scaling = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
    edit_config(
        tmp_path,
        rope_parameters=None,
        rope_theta=500,
        rope_scaling=scaling,
        sliding_window=16,
    )
    np.testing.assert_allclose(
        logits(load_pretrained(tmp_path)[0]), expected, atol=2e-4
    )


def test_bfloat16_files_and_arithmetic(tmp_path):
    random_checkpoint(tmp_path, "qwen3", torch.bfloat16)
    expected = peer_logits(tmp_path)
    np.testing.assert_allclose(
        logits(load_pretrained(tmp_path)[0]), expected, atol=2e-4
    )
    half, _ = load_pretrained(tmp_path, dtype="bfloat16")
    assert {leaf.dtype for leaf in jax.tree.leaves(half)} == {jnp.dtype("bfloat16")}
    result = logits(half)
    assert result.dtype == jnp.float32
    assert (result != result.astype(jnp.bfloat16)).mean() > 0.9
    assert 1e-4 < np.abs(result - expected).mean() < 0.1


def test_an_export_merges_lora(tmp_path):
    random_checkpoint(tmp_path / "in", "qwen2")
    base, _ = load_pretrained(tmp_path / "in")
    model = add_lora(jax.random.key(0), base, rank=4, alpha=8)
    np.testing.assert_allclose(logits(model), logits(base), atol=1e-5)
    for layer in model.layers:
        layer.mlp.up_proj.adapter.b[...] += 0.1
    assert np.abs(logits(model) - logits(base)).max() > 0.1
    save_pretrained(model, None, tmp_path / "out")
    np.testing.assert_allclose(peer_logits(tmp_path / "out"), logits(model), atol=2e-4)


@pytest.mark.slow
def test_smollm2_matches_transformers(smol):
    model, tokenizer = smol
    ids = tokenizer.encode(
        "The Silver Wend flows through Kestrel Quay, a fishing town. " * 4
    )
    expected = peer_logits(SMOL, [ids])
    np.testing.assert_allclose(logits(model, np.array([ids])), expected, atol=1e-3)
    by_token = jax.nn.log_softmax(expected[0])[
        np.arange(len(ids) - 1), np.array(ids[1:])
    ]
    scores = score(model, [ids[:5], ids[:20]], [ids[5:12], ids[20:21]])
    np.testing.assert_allclose(scores, [by_token[4:11].sum(), by_token[19]], atol=1e-3)


@pytest.fixture
def folder(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model_type": "gemma2"},
            "model_type 'gemma2'; supported: llama, qwen2, qwen3",
        ),
        (
            {"architectures": ["LlamaForSequenceClassification"]},
            "LlamaForSequenceClassification",
        ),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["sliding_attention"] * 2}, "sliding_attention"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"rope_type": "longrope", "long_factor": [1]}}, "longrope"),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "mscale"),
        ({"hidden_size": None}, "'hidden_size' is missing"),
        ({"intermediate_size": 25}, "mlp.* does not fit config.json"),
        ({"num_hidden_layers": 1}, "model.layers.1.* is not used"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        load_pretrained(folder)


def test_a_tied_head_may_be_stored_twice_but_not_differ(folder):
    path = folder / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    table = tensors["model.embed_tokens.weight"]
    safetensors.numpy.save_file(tensors | {"lm_head.weight": table.copy()}, path)
    assert load_pretrained(folder)[0].lm_head is None
    safetensors.numpy.save_file(tensors | {"lm_head.weight": table + 1}, path)
    with pytest.raises(ValueError, match=r"lm_head\.weight differs"):
        load_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_torn_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(ValueError, match=f"cannot read .*{name.partition('.')[0]}"):
        load_pretrained(folder)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="nowhere' is neither a folder"):
        load_pretrained(tmp_path / "nowhere")
