"""Shows a run to a judge as quoted data, shortened to what the judge reads."""

from collections.abc import Callable
from typing import Any

from credax._core.text import without_middle
from credax.judges import quote_episode, write_prompt
from credax.methods import OFF_TRACK
from credax.traces._episode import Episode
from credax.traces._relays import without_relays
from credax.traces._scorer import TOO_LONG, common_cap
from credax.traces._targets import Unusable

OPTION_TOKENS = 16  # Of a reply, with the end of a thinking block.


class Transcript:
    """Writes the prompts about one run.

    Attributes:
        steps: The indices of the turns that can be blamed.
        kept: The least share of its text that any prompt so far has kept.
    """

    def __init__(self, episode: Episode, limit: int, count: Callable[[str], int]):
        self._episode, self._limit, self._count = episode, limit, count
        self._task, self._turns = without_relays(episode)
        self.steps, self.kept = list(self._turns), 1.0
        if not self.steps:
            raise Unusable("no turn to blame")

    def up_to(self, last: int) -> str:
        """Asks whether the run is off track by a turn, which is never cut."""

        def write(cap: int) -> str:
            shown = self._shown(cap, last, "turn", first=1)
            return write_prompt(shown, last, OFF_TRACK)

        try:
            return self._fitted(write, last, OPTION_TOKENS)
        except Unusable:
            raise Unusable(TOO_LONG) from None

    def whole(self, question: str, reply_tokens: int) -> str:
        """Steps are numbered as in the output, since a reason may name one."""

        def write(cap: int) -> str:
            shown = self._shown(cap, None, "step", first=0)
            return f"{quote_episode(shown)}\n\n{question}"

        return self._fitted(write, None, reply_tokens)

    def _fitted(self, write: Callable[[int], str], last: int | None, reply: int) -> str:
        lengths, uncut = [len(self._episode.system), len(self._task)], 0
        for index, turn in self._turns.items():
            if index == last:
                uncut = len(turn.action + turn.observation)
                break
            lengths += [len(turn.action), len(turn.observation)]
        room = min(sum(lengths), 8 * self._limit - uncut)
        while True:
            prompt = write(cap := common_cap(lengths, room))
            if (tokens := self._count(prompt) + reply) <= self._limit:
                lost = sum(max(length - cap, 0) for length in lengths)
                self.kept = min(self.kept, 1 - lost / max(sum(lengths) + uncut, 1))
                return prompt
            room = int(0.95 * (room + uncut) * self._limit / tokens) - uncut - 1

    def _shown(
        self, cap: int, last: int | None, unit: str, *, first: int
    ) -> dict[str, Any]:
        def cut(text: str, index: int = -1) -> str:
            return text if index == last else without_middle(text, cap)

        head = {"instructions": cut(self._episode.system), "task": cut(self._task)}
        head["correct_answer"] = next(iter(self._episode.gold), "")
        turns = [
            {unit: first + i, "agent": turn.agent, "action": cut(turn.action, i)}
            | ({"observation": cut(turn.observation, i)} if turn.observation else {})
            for i, turn in self._turns.items()
            if last is None or i <= last
        ]
        return {name: x for name, x in head.items() if x} | {f"{unit}s": turns}
