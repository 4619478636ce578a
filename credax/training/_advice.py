"""Notices from the metrics that a run can learn little, and says what to try."""

import collections
import math
import statistics
from collections.abc import Iterator, Mapping

from credax.training._config import Config

_WINDOW, _FEWEST = 10, 3  # Updates that are averaged.
_PAUSE = 100  # Updates before the same advice is given again.


class Advisor:
    def __init__(self, config: Config):
        self._config, self._given = config, dict[str, int]()
        self._recent = collections.deque[Mapping[str, float]](maxlen=_WINDOW)

    def hear(self, step: int, metrics: Mapping[str, float]) -> list[str]:
        """The advice that is due after this update."""
        self._recent.append(metrics)
        if len(self._recent) < min(_FEWEST, self._config.steps):
            return []
        due = {
            name: f"in the last {len(self._recent)} updates, {advice}"
            for name, advice in self._findings()
            if step >= self._given.get(name, -_PAUSE) + _PAUSE
        }
        self._given |= dict.fromkeys(due, step)
        return list(due.values())

    def _findings(self) -> Iterator[tuple[str, str]]:
        tied, turns = self._mean("tied_groups"), max(self._mean("turns"), 1)
        full, errors = self._mean("context_full"), self._mean("tool_errors")
        failing = errors / max(self._mean("calls"), errors, 1e-9)
        if full > 0.5:
            said = f"{full:.0%} of the episodes ended because their context was full"
            remedy = (
                "Shorten the observations and replies, or show fewer turns, as with "
                "task_options.keep_turns"
            )
            yield "full", f"{said}. {remedy}."
        elif failing > 0.5:
            said = f"{failing:.0%} of the calls of tools failed"
            yield "failing", f"{said}. See their errors with credax view."
        elif tied >= 0.85 and self._config.group_size > 1:
            said = f"all rewards tied in {tied:.0%} of the groups"
            yield (
                "tied",
                f"{said}, which teaches most methods nothing. {self._untie()}.",
            )
        if retries := self._mean("retries"):
            said = f"an episode began again {retries:.2g} times on average"
            yield "retries", f"{said}, after an error or a time-out."
        if (cut := self._mean("replies_cut_off")) > 0.5:
            said = f"{cut:.0%} of the replies were cut off"
            remedy = "Raise task_options.max_action_tokens, or ask for shorter replies"
            yield "cut", f"{said}. {remedy}."
        if (malformed := self._mean("malformed") / turns) > 0.5:
            said = f"{min(malformed, 1):.0%} of the actions were malformed"
            remedy = "Show the format in the prompt, or teach it in a warm start"
            yield "malformed", f"{said}. {remedy}."

    def _untie(self) -> str:
        success = self._mean("success")
        if success < 0.9 and self._mean("entropy", math.inf) < 0.01:
            return "The policy hardly explores: raise the temperature"
        if success > 0.5:
            return "The policy mostly succeeds: try harder problems"
        return (
            "Try a warm start, easier problems, partial rewards or a larger group_size"
        )

    def _mean(self, name: str, missing: float = 0) -> float:
        return statistics.fmean(x.get(f"train/{name}", missing) for x in self._recent)
