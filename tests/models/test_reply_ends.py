import copy
import json

import numpy as np
import pytest
import transformers

from credax.models import StopRule, load_pretrained, save_pretrained
from tests.support import tiny_model


@pytest.fixture
def folder(tokenizer, tmp_path):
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


def test_every_end_of_a_reply_stops_sampling_and_is_exported(folder, tmp_path):
    model, tokenizer = load_pretrained(folder)
    ends = tokenizer.convert_tokens_to_ids(["<|end|>", "<|text|>", "<|call|>"])
    rule = StopRule.at_strings(["</answer>"], tokenizer)
    assert np.flatnonzero(rule.transitions[0] < 0).tolist() == sorted(ends)

    save_pretrained(model, tokenizer, tmp_path / "export")
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "export")
    assert (peer.generation_config.eos_token_id, peer.generation_config.top_k) == (
        ends,
        7,
    )
