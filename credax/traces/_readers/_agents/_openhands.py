"""OpenHands: a file of one run's events, or an evaluation's `output.jsonl`."""

import dataclasses
from typing import Any

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._agents import _openhands_classic as classic
from credax.traces._readers._agents import _openhands_sdk as sdk
from credax.traces._readers._agents._sessions import ADDED, problem_of, read_session
from credax.traces._readers._blocks import listed, text_of
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Reading, Record

_LISTS = ("history", "trajectory", "events")
_PATCH = "instance.patch is not the gold, since other patches pass the tests too"


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and (classic.is_event(value) or sdk.is_event(value))


def _events(record: Record) -> list[Record]:
    """Early evaluations pair each action with its observation."""
    for name in _LISTS:
        if any(map(_is_event, listed(follow(record, f"{name}.0")))):
            return [event for item in record[name] for event in listed(item)]
    return []


def _is_run(record: Record) -> bool:
    has_failed = record.keys() >= {"instance_id", "test_result", "history", "error"}
    return bool(_events(record)) or (has_failed and not record["history"])


def _read_run(record: Record) -> Reading:
    if not (events := _events(record)):
        raise InputError(
            f"the run has no history; its error is {record['error']!r:.80}"
        )
    episode, left_out = _episode(events)
    episode = dataclasses.replace(
        episode,
        prompt=episode.prompt or text_of(record.get("instruction")),
        problem=problem_of(record.get("instance_id")) or episode.problem,
        notes=episode.notes + (_PATCH,) * bool(follow(record, "instance.patch")),
    )
    return Reading(episode, left_out)


def _read_events(events: list[Record]) -> Reading:
    if len(events) == 1:
        raise InputError(
            "this is one event of an OpenHands run; join that run's events into one "
            "file, as `cat events/*.json > run.json` does"
        )
    ids = [event["id"] for event in events if event.get("id") is not None]
    if len(set(ids)) < len(ids):
        raise InputError("events' ids repeat; a file must hold one OpenHands run")
    return Reading(*_episode(events))


def _episode(events: list[Record]) -> tuple[Episode, dict[str, list[Record]]]:
    if sdk.is_event(events[0]):
        live, abandoned = sdk.branches(events)
        left_out = {"branches that were abandoned are not turns": abandoned}
        return read_session(sdk.messages(live)), left_out
    by_hand = list(filter(classic.is_by_hand, events))
    left_out = {"commands that the user ran are not turns": by_hand}
    return read_session(classic.messages(events)), left_out


OPENHANDS_EVENTS = Format(
    name="OpenHands", recognises=_is_event, episode_key=lambda _: "", read=_read_events
)
OPENHANDS_RUN = Format(
    name="OpenHands",
    recognises=_is_run,
    read=_read_run,
    paths={
        "task": ADDED["task"],
        "gold": f"test_result.ground_truth {ADDED['gold']}",
        "answer": "test_result.model_answer test_result.git_patch git_patch",
        "reward": "report.resolved test_result.report.resolved test_result.resolved "
        f"test_result.score test_result.success test_result.result {ADDED['reward']}",
    },
)
