"""The same jobs in a plain PyTorch loop over `transformers`, with fused attention."""

from typing import Any

from credax.models._hf_config import to_hf
from experiments.accelerator._jobs import GROUP_SIZE, ROUNDS, Jobs
from experiments.benchmarks._drill import pay
from experiments.benchmarks._peers import generate, score_each
from experiments.benchmarks._timing import rounds


def times(jobs: Jobs) -> dict[str, Any]:
    """Samples and scores in bfloat16, and trains float32 weights under autocast."""
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    narrow = torch.bfloat16 if device == "cuda" else torch.float32
    config = transformers.AutoConfig.for_model(**to_hf(jobs.shape))
    with torch.device(device):
        sampler, learner = (
            transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
            for dtype in (narrow, torch.float32)
        )
    optimizer = torch.optim.AdamW(learner.parameters(), 1e-6, fused=True)
    written = jobs.single_turn.written
    prompts = torch.tensor(jobs.prompts().repeat(GROUP_SIZE, 0), device=device)

    def update() -> float:
        sampler.load_state_dict(learner.state_dict())
        groups = generate(sampler, prompts, written).split(GROUP_SIZE)
        for ids in groups:
            rewards = pay(ids[:, -written:])
            advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
            with torch.autocast(device, narrow, enabled=device == "cuda"):
                logits = learner(
                    ids[:, :-1], logits_to_keep=written, use_cache=False
                ).logits
            chosen = logits.float().log_softmax(-1).gather(-1, ids[:, -written:, None])
            (-(advantages[:, None, None] * chosen).mean() / len(groups)).backward()
        norm = torch.nn.utils.clip_grad_norm_(learner.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(norm + next(learner.parameters()).detach()[0, 0])  # Waits for it.

    contexts, answer = jobs.counterfactuals()
    return {
        "sampling": rounds(lambda: generate(sampler, prompts, written).cpu(), ROUNDS),
        "scoring": rounds(lambda: score_each(sampler, contexts, answer), ROUNDS),
        "update": rounds(update, ROUNDS),
    }
