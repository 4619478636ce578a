"""TRL's tables of completions: its parquet files, or the same rows as JSON."""

import dataclasses
from collections.abc import Iterator

from credax.traces._episode import Episode
from credax.traces._readers._evaluations._completions import (
    outcome,
    passed_over,
    read_completion,
)
from credax.traces._readers._fields import USUAL, number
from credax.traces._readers._format import Format, Record

# TRL logs neither; a reward function may add them.
_PATHS = {"gold": f"{USUAL['gold']} golden_answer solution", "answer": USUAL["answer"]}
_NOT_REWARDS = {
    "step",
    "prompt",
    "completion",
    "advantage",
    *" ".join(_PATHS.values()).split(),
}


def _recognises(record: Record) -> bool:
    columns = record.get("columns") if "data" in record else list(record)
    names = set(map(str, columns)) if isinstance(columns, list) else set()
    return names >= {"prompt", "completion"} and bool(names & {"advantage", "step"})


def _rows(record: Record) -> Iterator[Record]:
    """Weights & Biases stores the whole table as one object."""
    if "completion" in record:
        yield record
    else:
        yield from (
            dict(zip(record["columns"], x, strict=True)) for x in record["data"]
        )


def _read(row: Record) -> Episode:
    episode = read_completion(row["prompt"], row["completion"])
    # Each reward function has a column, and so has whatever else it chose to log.
    names = [
        name
        for name, value in row.items()
        if name not in _NOT_REWARDS and _may_be_score(value)
    ]
    scores = {name: x for name in names if (x := number(row[name])) is not None}
    # A sum would let a reward for the format, or a length, pass for a success.
    main = "reward" if "reward" in names else outcome(scores)
    main = main or "".join(names * (len(names) == 1))
    if main not in scores:
        note = (
            f"which of {', '.join(names)} are rewards? Name one, or a sum, as "
            f"--fields=reward={'+'.join(names)}"
        )
        return dataclasses.replace(episode, notes=(note,) * (len(names) > 1))
    return dataclasses.replace(
        episode,
        reward=scores[main],
        sources={"reward": main},
        notes=tuple(passed_over(scores, main)),
    )


def _may_be_score(value: object) -> bool:
    """A cell may be empty, and a CSV file has its numbers as text."""
    is_number = not isinstance(value, bool) and number(value) is not None
    return is_number or str(value) in ("None", "", "nan")


TRL = Format(name="TRL", recognises=_recognises, unpack=_rows, read=_read, paths=_PATHS)
