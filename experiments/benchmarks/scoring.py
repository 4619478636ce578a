"""Times counterfactual scoring beside `transformers` and Captum, and profiles it.

python -m experiments.benchmarks.scoring [--output=FILE]
"""

import functools
import itertools
from typing import Any

import numpy as np
from absl import app

import credax.models
from credax import Plan, leave_one_out_plan, shapley_plan
from credax.models._scoring import score_on, scoring_engine
from experiments.benchmarks import _peers
from experiments.benchmarks._profile import Profile, matmul_rate, needed_flop
from experiments.benchmarks._race import SMOL, prose, race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work

PROMPT_TOKENS, ANSWER_TOKENS = 100, 8
TURN_TOKENS = (69, 90, 75, 84, 72, 87, 78, 81)


def credax_scores(contexts: list[list[int]], answer: list[int]) -> Work:
    model, _ = credax.models.load_pretrained(SMOL)
    return lambda: credax.models.score(model, contexts, [answer] * len(contexts))


def compare(plan: Plan, with_captum: bool) -> dict[str, Any]:
    masks = np.asarray(plan.masks)
    sizes = [PROMPT_TOKENS, *TURN_TOKENS[: masks.shape[1]], ANSWER_TOKENS]
    prompt, *turns, answer, _ = np.split(prose(), np.cumsum(sizes))
    contexts = [
        np.concatenate([prompt, *itertools.compress(turns, mask)]).tolist()
        for mask in masks
    ]
    job = contexts, answer.tolist()
    contenders = {
        "credax": functools.partial(credax_scores, *job),
        "transformers": functools.partial(_peers.transformers_scores, *job),
    }
    if with_captum:
        parts = prompt.tolist(), [turn.tolist() for turn in turns], answer.tolist()
        contenders["captum"] = functools.partial(_peers.captum_ablation, *parts)
    figures, results = race(contenders)

    ours = results.pop("credax")
    expected = {"transformers": ours, "captum": plan.attribute(ours).values}
    for name, theirs in results.items():
        figures[name]["max_difference"] = float(np.abs(theirs - expected[name]).max())
    return {"sequences": len(contexts), "race": figures, "profile": profile(*job)}


def profile(contexts: list[list[int]], answer: list[int]) -> dict[str, Any]:
    model, _ = credax.models.load_pretrained(SMOL)
    targets = [answer] * len(contexts)
    score_on(engine := scoring_engine(), model, contexts, targets)
    rows = [context + answer[:-1] for context in contexts]
    return {
        "tokens": engine.tokens,
        "peer_tokens": sum(map(len, rows)),
        "gflop": round(needed_flop(model.config, rows, len(answer)) / 1e9),
        "matmul_share": Profile.of(
            lambda: credax.models.score(model, contexts, targets)
        ).matmul_share,
    }


def main(_: list[str]) -> None:
    results = setting("torch", "transformers", "captum") | {
        "leave_one_out_8_turns": compare(leave_one_out_plan(8), with_captum=True),
        "shapley_6_turns": compare(shapley_plan(6), with_captum=False),
        "matmul_gflops": matmul_rate(),
    }
    report(results)


if __name__ == "__main__":
    app.run(main)
