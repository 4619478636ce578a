"""The results of tau-bench and tau2-bench: trials, each with a simulated user."""

import dataclasses
from collections.abc import Iterator

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Reading, Record
from credax.traces._readers._messages import (
    Message,
    episode_of,
    read_message,
    read_messages,
)

_FACTS = "task.evaluation_criteria.communicate_info"


def _read_trial(trial: Record) -> Episode:
    if not trial["traj"]:
        error = text_of(follow(trial, "info.error"))
        raise InputError(f"the trial has no messages; its error is {error!r:.80}")
    episode = episode_of(read_messages(trial["traj"]))
    note = "info.task.outputs is not the gold: it is only a part of what is checked"
    return dataclasses.replace(
        episode,
        max_reward=1.0,
        # The user words it anew in each trial, and every domain counts from 0.
        problem=text_of(follow(trial, "info.task.instruction"))
        or f"policy: {episode.system}",
        notes=(note,) * bool(follow(trial, "info.task.outputs")),
    )


TAU = Format(
    name="tau-bench",
    recognises=lambda record: record.keys() >= {"task_id", "reward", "info", "traj"},
    read=_read_trial,
    paths={"task": "task_id", "reward": "reward"},
)


def _recognises(record: Record) -> bool:
    if record.keys() >= {"info", "tasks"}:
        return bool(record.keys() & {"simulations", "simulation_index"})
    return record.keys() >= {"task_id", "reward_info", "termination_reason"}


def _simulations(record: Record) -> Iterator[Record]:
    if "task_id" in record:
        yield record
        return
    tasks = {task["id"]: task for task in record["tasks"]}
    for simulation in record.get("simulations") or ():
        task = tasks.get(simulation.get("task_id"))
        yield {"info": record["info"], "task": task} | {
            key: value for key, value in simulation.items() if key != "info"
        }


def _read(simulation: Record) -> Reading:
    if not simulation.get("messages"):
        why = "; a voice call's ticks are not read" * bool(simulation.get("ticks"))
        raise InputError(f"simulation {simulation.get('id')} has no messages{why}")
    episode = episode_of(_seen_by_agent(simulation["messages"]))
    domain = follow(simulation, "info.environment_info") or {}
    policy = text_of(simulation.get("policy") or domain.get("policy"))
    scenario = text_of(follow(simulation, "task.user_scenario"))
    note = f"{_FACTS} is not the gold: it is only a part of what is checked"
    episode = dataclasses.replace(
        episode,
        system=episode.system or policy,
        max_reward=1.0,
        # The user words it anew in each trial, and domains share their tasks' ids.
        problem=joined([f"domain: {domain.get('domain_name') or policy}", scenario]),
        notes=(note,) * bool(follow(simulation, _FACTS)),
    )
    items = (item for _, item in _items(simulation["messages"]))
    note = "the user's own calls are left out, as the agent never sees them"
    return Reading(episode, {note: list(filter(_is_users, items))})


def _items(messages: list[Record]) -> Iterator[tuple[int, Record]]:
    for place, group in enumerate(messages):
        yield from ((place, item) for item in group.get("tool_messages") or [group])


def _is_users(item: Record) -> bool:
    is_users_call = item.get("role") == "user" and item.get("tool_calls")
    return bool(is_users_call or item.get("requestor") == "user")


def _seen_by_agent(messages: list[Record]) -> Iterator[Message]:
    for place, item in _items(messages):
        if not _is_users(item):
            yield from (
                x._replace(place=place) for x in read_message(item, place=place)
            )


TAU2 = Format(
    name="tau2-bench",
    recognises=_recognises,
    unpack=_simulations,
    read=_read,
    paths={"id": "id", "task": "task_id", "reward": "reward_info.reward"},
)
