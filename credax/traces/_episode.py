"""What every log is read into, and where episodes wait to be scored."""

import dataclasses
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Turn:
    """An action, and what came back. In a QA record, a paragraph.

    Attributes:
        agent: Who wrote it; of a paragraph, its title.
        action: Its text, with each tool call as `name(arguments)`.
        observation: The tools' results and the user's replies, up to the next turn.
        calls: Whether it called a tool, or searched.
        message: Its index in the log's list of messages, if there is such a list.
    """

    agent: str
    action: str
    observation: str = ""
    calls: bool = False
    message: int | None = None

    @property
    def verb(self) -> str:
        """The first tool that it calls. Of a short command, its first word."""
        if self.calls:
            call = re.search(r"^([\w.-]+)\(|<(search)>", self.action, re.MULTILINE)
            return (call[1] or call[2]) if call else "a call"
        words = self.action.split()
        is_command = 0 < len(words) <= 8 and words[0].islower() and words[0].isalpha()
        return words[0] if is_command else "a message"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Episode:
    """One run of an agent or a team, or one question with its paragraphs.

    Attributes:
        id: The record's own, or else its file's name and its number there.
        kind: `chat`, `team`, `tagged`, `spans` or `qa`.
        system: The system prompt.
        prompt: What was asked, before the first turn.
        turns: In order.
        gold: The accepted answers. The first is the one that is scored.
        answer: The agent's own, where the log states it apart from its messages.
        reward: What the run earned.
        max_reward: What a success earns, where the log says.
        task: The same for all trials of one task, and for no other episode.
        problem: What tells its task from others of that name, if the prompt does not.
        format: The tool or shape that the record was recognised as.
        sources: Where in the record the gold, answer, reward and task were found.
        notes: Fields that were passed over, and why.
        record: What it was read from, as the log has it.
    """

    id: str = ""
    kind: str
    system: str = ""
    prompt: str = ""
    turns: tuple[Turn, ...]
    gold: tuple[str, ...] = ()
    answer: str = ""
    reward: float | None = None
    max_reward: float | None = None
    task: str = ""
    problem: str = dataclasses.field(default="", compare=False, repr=False)
    format: str = dataclasses.field(default="", compare=False)
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    notes: tuple[str, ...] = ()
    record: Any = dataclasses.field(default=None, compare=False, repr=False)


class Spool:
    """Keeps episodes on disk, so that logs are read once and need not fit in memory.

    Its private `folder` lasts as long as this object.
    """

    def __init__(self) -> None:
        self._held = tempfile.TemporaryDirectory()
        self.folder = Path(self._held.name)

    def keeping(self, episodes: Iterable[Episode]) -> Iterator[Episode]:
        with (self.folder / "episodes").open("wb") as file:
            for episode in episodes:
                pickle.dump(episode, file)
                yield episode

    def __iter__(self) -> Iterator[Episode]:
        with (self.folder / "episodes").open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
