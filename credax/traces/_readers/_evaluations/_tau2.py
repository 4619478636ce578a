"""tau2-bench's results: one file of simulations, or a file for each."""

import dataclasses
from collections.abc import Iterator

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, text_of
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Record
from credax.traces._readers._messages import Message, episode_of, read_message

_FACTS = "task.evaluation_criteria.communicate_info"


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


def _read(simulation: Record) -> Episode:
    if not simulation.get("messages"):
        why = "; a voice call's ticks are not read" * bool(simulation.get("ticks"))
        raise InputError(f"simulation {simulation.get('id')} has no messages{why}")
    episode = episode_of(_seen_by_agent(simulation["messages"]))
    domain = follow(simulation, "info.environment_info") or {}
    policy = text_of(simulation.get("policy") or domain.get("policy"))
    scenario = text_of(follow(simulation, "task.user_scenario"))
    note = f"{_FACTS} is not the gold: it is only a part of what is checked"
    return dataclasses.replace(
        episode,
        system=episode.system or policy,
        max_reward=1.0,
        # The user words it anew in each trial, and domains share their tasks' ids.
        problem=joined([f"domain: {domain.get('domain_name') or policy}", scenario]),
        notes=(note,) * bool(follow(simulation, _FACTS)),
    )


def _seen_by_agent(items: list[Record]) -> Iterator[Message]:
    """The user has tools too, whose calls and results the agent never sees."""
    for place, group in enumerate(items):
        for item in group.get("tool_messages") or [group]:
            is_users_call = item.get("role") == "user" and item.get("tool_calls")
            if not is_users_call and item.get("requestor") != "user":
                for message in read_message(item, place=place):
                    yield message._replace(place=place)


TAU2 = Format(
    name="tau2-bench",
    recognises=_recognises,
    unpack=_simulations,
    read=_read,
    paths={"id": "id", "task": "task_id", "reward": "reward_info.reward"},
)
