"""SWE-agent's `.traj`. Steps are the turns; the history adds the prompt and calls."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from credax.data import parsed
from credax.traces._episode import Turn
from credax.traces._readers._agents._sessions import ADDED, problem_of
from credax.traces._readers._blocks import call_text, joined, listed, text_of, thought
from credax.traces._readers._fields import follow, plain_text
from credax.traces._readers._format import Format, Reading, Record
from credax.traces._readers._messages import episode_of, read_messages

# The harness writes this step itself, at a limit or an error.
_EXIT = re.compile(r"Exit(ing)? due to ")


def _recognises(record: Record) -> bool:
    run = follow(record, "attempts.0") or record
    step, message = follow(run, "trajectory.0"), follow(run, "history.0")
    if isinstance(step, dict):
        return step.keys() >= {"action", "observation", "response"} and (
            isinstance(run.get("info"), dict) and "thought" in step
        )
    return (
        isinstance(message, dict)
        and "agent" in message
        and (message.get("message_type") == "system_prompt" or "environment" in run)
    )


def _read(run: Record) -> Reading:
    given = run.get("history") or follow(run, "trajectory.0.query") or []
    history = [item for item in given if not item.get("is_demo")]
    opening = itertools.takewhile(lambda item: item["role"] != "assistant", history)
    steps = run.get("trajectory") or list(_steps(history))
    left_out = {"demonstrations are not turns": [x for x in given if x.get("is_demo")]}
    if steps and _EXIT.match(text_of(steps[-1]["response"])):
        *steps, last = steps
        ending = {"role": "assistant", "content": last["response"]}
        left_out[f"the run ended with {follow(run, 'info.exit_status')}"] = [ending]
    task = plain_text(follow(parsed(run.get("replay_config")), "problem_statement.id"))
    episode = dataclasses.replace(
        episode_of(read_messages(list(opening))),
        turns=tuple(_turns(steps, history)),
        task=task,
        problem=problem_of(task or run.get("instance_id")),
        sources={"task": "replay_config"} if task else {},
    )
    return Reading(episode, left_out)


def _steps(history: list[Record]) -> Iterator[Record]:
    """Rebuilds the steps of a file that holds nothing but the history."""
    for item, after in itertools.pairwise([*history, {}]):
        if item["role"] == "assistant":
            seen = after.get("content") if after.get("role") != "assistant" else ""
            yield item | {"response": item.get("content"), "observation": seen}


def _turns(steps: list[Record], history: list[Record]) -> Iterator[Turn]:
    """The history lacks the steps that were refused and asked for again."""
    replies = [item for item in history if item["role"] == "assistant"]
    for step in steps:
        said, command = text_of(step["response"]), text_of(step.get("action"))
        is_kept = replies and text_of(replies[0].get("action")) == command
        reply = replies.pop(0) if is_kept else {}
        calls = [call_text(call) for call in listed(reply.get("tool_calls"))]
        if not calls and (command not in said or said == text_of(step.get("thought"))):
            calls = [command]
        yield Turn(
            agent="assistant",
            action=joined([thought(reply.get("thinking_blocks"), said), said, *calls]),
            observation=text_of(step["observation"]),
            calls=bool(command),
        )


SWE_AGENT = Format(
    name="SWE-agent",
    recognises=_recognises,
    unpack=lambda record: record.get("attempts") or [record],
    read=_read,
    paths=ADDED | {"answer": "info.submission"},
    suffix=".traj",
)
