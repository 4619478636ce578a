"""NeMo Gym's rollouts: a Responses request, its response, and the verifier's fields."""

import dataclasses
import re
from collections.abc import Iterator

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._evaluations._completions import read_completion
from credax.traces._readers._fields import follow, plain_text
from credax.traces._readers._format import Format, Reading, Record

_GOLD = (
    "expected_answer ground_truth answer expected_count "
    "verifier_metadata.expected_answer verifier_metadata.answer"
)
_MAY_BE_GOLD = re.compile(r"expected_|gold_|reference_(answer|solution|response)")


def _read(rollout: Record) -> Episode | Reading:
    if not isinstance(rollout.get("response"), dict):
        if "_ng_rollout_index" in rollout and "reward" not in rollout:
            return Reading(None, {"inputs are written beside the rollouts": [rollout]})
        raise InputError("it is a NeMo Gym task with no response, and not a rollout")
    request, output = rollout["responses_create_params"], rollout["response"]["output"]
    if output and isinstance(output[-1], list):
        output = output[-1]  # Aviary keeps the whole history after each step.
    asked, output = request.get("input") or [], output or []
    if is_tau2 := bool(follow(rollout, "task.user_scenario")):
        asked, output = [], asked + output  # Its input holds the agent's first turns.
    episode = read_completion(asked, output)
    task = str(rollout["task"]) if is_tau2 else episode.prompt
    has_gold = any(follow(rollout, path) is not None for path in _GOLD.split())
    return dataclasses.replace(
        episode,
        system=joined([text_of(request.get("instructions")), episode.system]),
        problem=joined([text_of(follow(rollout, "agent_ref.name")), task]),
        notes=() if has_gold else tuple(_other_golds(rollout)),
    )


def _other_golds(rollout: Record) -> Iterator[str]:
    """Yields other fields that may hold gold: each environment has its own."""
    for name, value in rollout.items():
        if value and _MAY_BE_GOLD.match(name):
            hint = f"; if it is, use --fields=gold={name}" * bool(plain_text(value))
            yield f"{name} may be the gold, but was not taken{hint}"


NEMO_GYM = Format(
    name="NeMo Gym",
    recognises=lambda record: isinstance(record.get("responses_create_params"), dict),
    read=_read,
    paths={
        "task": "_ng_task_index task_idx",
        "gold": _GOLD,
        "answer": "extracted_answer predicted_count",
        "reward": "reward",
    },
)
