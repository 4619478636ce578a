"""What verl dumps to `rollout_data_dir` and `validation_data_dir`."""

import dataclasses

from credax.traces._episode import Episode
from credax.traces._readers._evaluations._completions import passed_over
from credax.traces._readers._evaluations._decoded import read_decoded
from credax.traces._readers._fields import number, plain_text
from credax.traces._readers._format import Format, Record

_NO_ANSWER = "[INVALID]"


def _recognises(record: Record) -> bool:
    texts = all(isinstance(record.get(key), str) for key in ("input", "output"))
    return texts and "score" in record and bool(record.keys() & {"gts", "step"})


def _read(row: Record) -> Episode:
    # A reward function adds what fields it likes; these are verl's own functions'.
    answer = plain_text(row.get("pred")).removeprefix(_NO_ANSWER)
    same = (None, number(row["score"]))
    others = [key for key in ("reward", "acc") if number(row.get(key)) not in same]
    return dataclasses.replace(
        read_decoded(row["input"], row["output"]),
        answer=answer,
        sources={"answer": "pred"} if answer else {},
        notes=tuple(passed_over(others, "score")),
    )


VERL = Format(
    name="verl",
    recognises=_recognises,
    read=_read,
    paths={"id": "request_id", "gold": "gts ground_truth", "reward": "score"},
)
