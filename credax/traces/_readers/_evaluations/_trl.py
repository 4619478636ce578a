"""TRL's tables of completions: its parquet files, or the same rows as JSON."""

import dataclasses
from collections.abc import Iterator

from credax.traces._episode import Episode
from credax.traces._readers._evaluations._completions import read_completion
from credax.traces._readers._evaluations._scores import outcome, passed_over
from credax.traces._readers._fields import USUAL
from credax.traces._readers._format import Format, Record
from credax.traces._readers._labels import number

# TRL logs neither; a reward function may add them.
_PATHS = {"gold": f"{USUAL['gold']} golden_answer solution", "answer": USUAL["answer"]}
_NOT_REWARDS = {"step", "advantage", *" ".join(_PATHS.values()).split()}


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
    # Each reward function has a column, named after it.
    scores = {
        name: score
        for name, value in row.items()
        if name not in _NOT_REWARDS
        and type(value) in (int, float)
        and (score := number(value)) is not None
    }
    if not scores:
        return episode
    # A sum would let a reward for the format pass for a success.
    main = "reward" if "reward" in scores else outcome(scores)
    taken = [main] if main else list(scores)
    source = " + ".join(taken)
    return dataclasses.replace(
        episode,
        reward=sum(scores[name] for name in taken),
        sources={"reward": source},
        notes=tuple(passed_over(scores, source)),
    )


TRL = Format(name="TRL", recognises=_recognises, unpack=_rows, read=_read, paths=_PATHS)
