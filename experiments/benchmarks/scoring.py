"""Times counterfactual scoring beside `transformers` on PyTorch, in one run.

    python -m experiments.benchmarks.scoring [--output=FILE]

Both sides score the same float32 sequences. The peer runs each one unpadded and keeps
logits only for the answer. The two take turns, so that drift in the machine hits both.
"""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers
from absl import app, flags

import credax.models
from credax import Plan, leave_one_out_plan, shapley_plan
from experiments.benchmarks._report import report, spread, timed

MODEL = flags.DEFINE_string(
    "model", "HuggingFaceTB/SmolLM2-135M-Instruct", "Checkpoint."
)
REPEATS = flags.DEFINE_integer("repeats", 5, "Timed rounds.", lower_bound=1)

PROMPT_TOKENS, TURN_TOKENS, ANSWER_TOKENS = 100, 80, 8
PROSE = Path(__file__).parents[2] / "LICENSE"

Sequences = list[list[int]]


def counterfactuals(masks: np.ndarray, text: list[int]) -> tuple[Sequences, Sequences]:
    """Cuts `text` into one episode, and keeps the turns that each mask keeps."""
    sizes = [PROMPT_TOKENS, masks.shape[1] * TURN_TOKENS, ANSWER_TOKENS]
    prompt, turns, answer, _ = np.split(np.array(text), np.cumsum(sizes))
    turns = turns.reshape(-1, TURN_TOKENS)
    contexts = [np.append(prompt, turns[mask]).tolist() for mask in masks]
    return contexts, [answer.tolist()] * len(masks)


@torch.inference_mode()
def peer_score(model: Any, contexts: Sequences, targets: Sequences) -> np.ndarray:
    scores = []
    for context, target in zip(contexts, targets, strict=True):
        ids = torch.tensor([context + target[:-1]])
        logits = model(ids, logits_to_keep=len(target), use_cache=False).logits[0]
        scores.append(logits.log_softmax(-1)[range(len(target)), target].sum().item())
    return np.array(scores)


def compare(ours: Any, theirs: Any, plan: Plan, text: list[int]) -> dict[str, Any]:
    contexts, targets = counterfactuals(np.asarray(plan.masks), text)
    _, first_call = timed(credax.models.score, ours, contexts, targets)
    rounds = []
    for _ in range(REPEATS.value):
        # A few tokens first, so that neither is timed coming back from idle.
        credax.models.score(ours, targets[:1], targets[:1])
        scores, seconds = timed(credax.models.score, ours, contexts, targets)
        peer_score(theirs, targets[:1], targets[:1])
        expected, peer_seconds = timed(peer_score, theirs, contexts, targets)
        rounds.append((seconds, peer_seconds))
    return {
        "sequences": len(contexts),
        "credax_first_call_seconds": round(first_call, 2),
        "credax_seconds": spread([seconds for seconds, _ in rounds]),
        "transformers_seconds": spread([seconds for _, seconds in rounds]),
        "speedup": spread([peer / seconds for seconds, peer in rounds]),
        "max_score_difference": float(np.abs(scores - expected).max()),
    }


def main(argv: list[str]) -> None:
    ours, _ = credax.models.load_pretrained(MODEL.value)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL.value)
    text = tokenizer.encode(" ".join(PROSE.read_text().split()))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL.value, dtype=torch.float32
    )
    results = {
        "model": MODEL.value,
        "devices": {"credax": jax.default_backend(), "transformers": "cpu"},
        "cores": os.cpu_count(),
        "repeats": REPEATS.value,
        "versions": {name: version(name) for name in ("jax", "torch", "transformers")},
        "leave_one_out_8_turns": compare(ours, theirs, leave_one_out_plan(8), text),
        "shapley_6_turns": compare(ours, theirs, shapley_plan(6), text),
    }
    report(results)


if __name__ == "__main__":
    app.run(main)
