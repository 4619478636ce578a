"""What loading takes from a checkpoint: its files, its layers and its replies' ends."""

import copy
import functools
import hashlib
import http.server
import json
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from credax._core.checks import InputError
from credax.models import StopRule, add_lora, load_pretrained, save_pretrained
from credax.training import ModelConfig, load_run, train
from credax.training._model import load_model, pretrained_shape
from tests.models.checkpoints import (
    SIZES,
    TOKENS,
    logits,
    peer_logits,
    random_checkpoint,
    read_config,
)
from tests.models.test_peft import random_adapter
from tests.support import QA_OPTIONS, serving, small_config, tiny_model

HELD, STALE = "a" * 40, "b" * 40
LOAD = """
from credax.models import load_pretrained
model, tokenizer = load_pretrained("lab/adapter")
print(model.config.vocab_size, len(tokenizer), model.layers[0].mlp.up_proj.adapter.rank)
"""


def first_layers(folder, count, **options):
    options = ModelConfig(pretrained=str(folder), keep_layers=count, **options)
    backbone, params = load_model(jax.random.key(0), options, pretrained_shape(options))
    return backbone.model(params)


def truncated_logits(model, count):
    decoder = model.get_decoder()
    decoder.layers = decoder.layers[:count]
    return model(torch.tensor(TOKENS), use_cache=False).logits.detach().numpy()


@pytest.mark.parametrize(
    ("case", "count"),
    [
        ("llama3", 2),
        ("gemma3", 1),  # No layer is left that sees everything.
        ("qwen2-window", 1),  # No layer is left that has a window.
        pytest.param("gemma3-vision", 2, marks=pytest.mark.slow),
        pytest.param("qwen3-window", 2, marks=pytest.mark.slow),
        pytest.param("mistral", 1, marks=pytest.mark.slow),
        pytest.param("smollm3-window", 1, marks=pytest.mark.slow),
        pytest.param("smollm3-window", 2, marks=pytest.mark.slow),
    ],
)
def test_first_layers_and_their_export_match(tmp_path, monkeypatch, case, count):
    monkeypatch.setitem(SIZES, "num_hidden_layers", 3)
    random_checkpoint(whole := tmp_path / "in", case)
    peer = transformers.AutoModelForCausalLM.from_pretrained(whole)
    expected = truncated_logits(peer, count)
    assert np.abs(expected - peer_logits(whole)).max() > 0.1
    model = first_layers(whole, count)
    np.testing.assert_allclose(logits(model), expected, atol=2e-4)
    save_pretrained(model, None, tmp_path / "out")
    np.testing.assert_array_equal(peer_logits(tmp_path / "out"), expected)


@pytest.mark.parametrize("adapted", [[0, 1], [1]])
def test_adapters_of_the_other_layers_are_left_out(tmp_path, adapted):
    random_checkpoint(base := tmp_path / "base", "qwen2")
    folder = random_adapter(base, tmp_path / "lora", layers_to_transform=adapted)
    peer = transformers.AutoModelForCausalLM.from_pretrained(base)
    peer = peft.PeftModel.from_pretrained(peer, folder).merge_and_unload()
    model = first_layers(folder, 1, lora_rank=4)
    np.testing.assert_allclose(logits(model), truncated_logits(peer, 1), atol=2e-4)
    with pytest.raises(InputError, match="export the whole model"):
        save_pretrained(model, None, tmp_path / "out", adapter_of=folder)
    assert not (tmp_path / "out").exists()


def test_a_count_that_does_not_fit_is_refused(tmp_path):
    random_checkpoint(tmp_path, "llama3")
    with pytest.raises(InputError, match=r"keep_layers .* at most 2, got 3"):
        first_layers(tmp_path, 3)
    with pytest.raises(InputError, match="keep_layers must be at least 0"):
        first_layers(tmp_path, -1)
    with pytest.raises(InputError, match=r"keep_layers needs a model\.pretrained"):
        ModelConfig(keep_layers=1)


@pytest.mark.slow
def test_a_run_resumes_evaluates_and_exports(tiny_checkpoint, tmp_path):
    def config(steps, keep_layers=1):
        return small_config(
            task="qa",
            task_options=QA_OPTIONS,
            method="grpo",
            steps=steps,
            model={"pretrained": str(tiny_checkpoint), "keep_layers": keep_layers},
            warm_start={"steps": 2, "batch_size": 2},
        )

    train(config(1), folder := tmp_path / "run")
    with pytest.raises(InputError, match="keep_layers was 1, now 0"):
        train(config(2, keep_layers=0), folder)
    train(config(2), folder)
    run = load_run(folder)
    assert run.step == 2 and len(run.evaluate()["success"])
    run.export(out := tmp_path / "out")
    assert read_config(out)["num_hidden_layers"] == 1
    np.testing.assert_allclose(logits(run.policy.model), peer_logits(out), atol=2e-4)
    assert np.abs(peer_logits(out) - logits(first_layers(tiny_checkpoint, 1))).max()


def pages_of(repo, folder):
    """Holds the files of one commit, while its metadata names another."""
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    listing = [
        {
            "type": "file",
            "path": name,
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }
        for name, content in files.items()
    ]
    pages = {
        f"/api/models/{repo}/revision/main": {"id": repo, "sha": STALE},
        f"/api/models/{repo}/revision/{HELD}": {"id": repo, "sha": HELD},
        f"/api/models/{repo}/tree/{HELD}": listing,
    }
    return {path: json.dumps(page).encode() for path, page in pages.items()} | {
        f"/{repo}/resolve/{revision}/{name}": content
        for revision in ("main", HELD)
        for name, content in files.items()
    }


def mirror(bodies):
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = bodies.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", HELD)
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_GET = do_HEAD = answer

    return serving(Handler)


@pytest.mark.slow
def test_an_adapter_and_its_base_load_from_a_mirror_and_then_from_the_cache(
    tiny_checkpoint, tokenizer, tmp_path
):
    def load(url):
        hub = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", LOAD], env=os.environ | hub, text=True
        ).split()

    model = add_lora(jax.random.key(0), load_pretrained(tiny_checkpoint)[0], rank=2)
    save_pretrained(model, None, tmp_path / "adapter", adapter_of=tiny_checkpoint)
    settings = tmp_path / "adapter/adapter_config.json"
    base = {"base_model_name_or_path": "lab/tiny"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | base))
    bodies = pages_of("lab/tiny", tiny_checkpoint)
    bodies |= pages_of("lab/adapter", tmp_path / "adapter")

    sizes = [str(len(tokenizer))] * 2 + ["2"]
    with mirror(bodies) as server:
        assert load(server.url) == sizes
    assert load(server.url) == sizes


def test_a_gated_model_says_how_to_log_in(monkeypatch):
    class Gate(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with serving(Gate) as server:
        download = functools.partial(
            huggingface_hub.hf_hub_download, endpoint=server.url
        )
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(ValueError, match=r"'lab/gated' is gated.*hf auth login"):
            load_pretrained("lab/gated")


@pytest.fixture
def three_ends(tokenizer, tmp_path):
    """Its end of turn, its end of text and a further end are three tokens."""
    base = copy.deepcopy(tokenizer)
    base.add_special_tokens(
        {"eos_token": "<|text|>", "extra_special_tokens": ["<|call|>"]}
    )
    save_pretrained(tiny_model(len(base)), base, tmp_path / "base")
    given = {"eos_token_id": base.convert_tokens_to_ids("<|call|>"), "top_k": 7}
    (tmp_path / "base/generation_config.json").write_text(
        json.dumps(given | {"do_sample": True})
    )
    return tmp_path / "base"


def test_every_end_of_a_reply_stops_sampling_and_is_exported(three_ends, tmp_path):
    model, tokenizer = load_pretrained(three_ends)
    ends = tokenizer.convert_tokens_to_ids(["<|end|>", "<|text|>", "<|call|>"])
    rule = StopRule.at_strings(["</answer>"], tokenizer)
    assert np.flatnonzero(rule.transitions[0] < 0).tolist() == sorted(ends)

    save_pretrained(model, tokenizer, tmp_path / "export")
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "export")
    assert (peer.generation_config.eos_token_id, peer.generation_config.top_k) == (
        ends,
        7,
    )
