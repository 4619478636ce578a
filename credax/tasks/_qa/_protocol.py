"""How the policy writes its actions in `qa`, and the task's own words."""

import abc
import dataclasses
import re
from collections.abc import Sequence
from typing import ClassVar

from credax.models import StopRule, Tokenizer
from credax.tasks._chat._format import Chat, encode_text, start_ids
from credax.tasks._chat._messages import Reply, said
from credax.tasks._qa._types import Passage

Action = tuple[str | None, str]  # A verb, or None for none, and its argument.


@dataclasses.dataclass(frozen=True)
class Protocol(abc.ABC):
    """All the wording of an episode. Its verbs are `search`, `answer` and `check`."""

    prompt: ClassVar[str]
    answer_lead_in: ClassVar[str]
    search_lead_in: ClassVar[str]
    offer: ClassVar[str]
    reminder: ClassVar[str]
    blank: ClassVar[str]

    chat: Chat
    passage_tokens: int

    @property
    def tokenizer(self) -> Tokenizer:
        return self.chat.tokenizer

    @abc.abstractmethod
    def opening(self, message: str, advice: str) -> tuple[str, list[int]]:
        """What an episode starts with, as text and tokens. `advice` may be empty."""

    @abc.abstractmethod
    def closing(self, verb: str) -> str:
        """What ends an action."""

    @abc.abstractmethod
    def stop_rule(self, verbs: Sequence[str]) -> StopRule: ...

    @abc.abstractmethod
    def parse(self, reply: Reply, verbs: Sequence[str]) -> Action: ...

    @abc.abstractmethod
    def results(self, passages: Sequence[Passage]) -> list[int]:
        """Cuts passages rather than the whole, so that what closes it survives."""

    @abc.abstractmethod
    def results_width(self, count: int) -> int:
        """The most tokens that the results of up to `count` passages take."""

    @abc.abstractmethod
    def shown(self, passages: Sequence[Passage]) -> str:
        """What the results show of the passages, without the task's own words."""

    @abc.abstractmethod
    def feedback(self, verdict: str) -> str: ...

    @abc.abstractmethod
    def advice(self, steps: Sequence[Action]) -> str: ...

    def _encode(self, text: str) -> list[int]:
        return encode_text(self.tokenizer, text)


class Tags(Protocol):
    """Search-R1's: the first complete pair of tags is the action."""

    prompt = (
        "Answer the question. Reason inside <think> </think>. To look something up, "
        "write <search> query </search>. When you know, write <answer> answer "
        "</answer>.\nQuestion: {question}"
    )
    answer_lead_in = "<think> I know enough. </think>\n<answer>"
    search_lead_in = "<search>"
    offer = (
        "Before you answer, you may have a draft verified: <check> draft </check>.\n"
    )
    reminder = "\n\nWrite <search> query </search> or <answer> answer </answer>.\n\n"
    blank = "[DELETE]"

    def opening(self, message: str, advice: str) -> tuple[str, list[int]]:
        text = self.chat.render([said("user", (advice and advice + "\n\n") + message)])
        return text, self.chat.encode(text)

    def closing(self, verb: str) -> str:
        return f" </{verb}>"

    def stop_rule(self, verbs: Sequence[str]) -> StopRule:
        return self.chat.stop_rule(*(f"</{verb}>" for verb in verbs))

    def parse(self, reply: Reply, verbs: Sequence[str]) -> Action:
        match = re.search(rf"<({'|'.join(verbs)})>(.*?)</\1>", reply.answer, re.DOTALL)
        return (match[1], match[2].strip()) if match else (None, "")

    def results(self, passages: Sequence[Passage]) -> list[int]:
        opening, closing = map(
            self._encode, ("\n\n<information>", "</information>\n\n")
        )
        return opening + self._documents(passages) + closing

    def results_width(self, count: int) -> int:
        return len(self.results([])) + count * self.passage_tokens

    def shown(self, passages: Sequence[Passage]) -> str:
        return without_headings(self.tokenizer.decode(self._documents(passages)))

    def feedback(self, verdict: str) -> str:
        return f"\n\n<feedback>{verdict}</feedback>\n\n"

    def advice(self, steps: Sequence[Action]) -> str:
        actions = " ".join(f"<{verb}> {text} </{verb}>" for verb, text in steps if verb)
        return f"Hint: an attempt that succeeded wrote {actions}"

    def _documents(self, passages: Sequence[Passage]) -> list[int]:
        return documents(self.tokenizer, passages, self.passage_tokens)


class Lines(Protocol):
    """A line for each action and each passage, in as few tokens as will do."""

    prompt = "Question: {question}\n"
    answer_lead_in = "Answer:"
    search_lead_in = "Search:"
    offer = "Check: verifies a draft.\n"
    reminder = "Write Search: or Answer: first.\n"
    blank = "[DELETE]\n"

    def opening(self, message: str, advice: str) -> tuple[str, list[int]]:
        text = (advice and advice + "\n") + message
        return text, start_ids(self.tokenizer) + self._encode(text)

    def closing(self, verb: str) -> str:
        return "\n"

    def stop_rule(self, verbs: Sequence[str]) -> StopRule:
        return self.chat.stop_rule("\n")

    def parse(self, reply: Reply, verbs: Sequence[str]) -> Action:
        """A line that ran into the length limit is no action, like an unclosed tag."""
        names = "|".join(verb.capitalize() for verb in verbs)
        match = re.match(rf" *({names}):(.*)\n", reply.content + "\n" * reply.is_closed)
        return (match[1].lower(), match[2].strip()) if match else (None, "")

    def results(self, passages: Sequence[Passage]) -> list[int]:
        ids = [token for passage in passages for token in self._line(passage)]
        return ids or self._encode("Result: nothing\n")

    def results_width(self, count: int) -> int:
        return max(len(self.results([])), count * self.passage_tokens)

    def shown(self, passages: Sequence[Passage]) -> str:
        lines = (self.tokenizer.decode(self._line(passage)) for passage in passages)
        return "".join(line.partition(":")[2] for line in lines)

    def feedback(self, verdict: str) -> str:
        return f"Feedback: {verdict}\n"

    def advice(self, steps: Sequence[Action]) -> str:
        actions = (f"{verb.capitalize()}: {text}" for verb, text in steps if verb)
        return f"Hint: {'; '.join(actions)}"

    def _line(self, passage: Passage) -> list[int]:
        title, text = passage
        named = re.search(rf"(?<!\w){re.escape(title)}(?!\w)", text, re.IGNORECASE)
        line = f"Result: {text}" if named or not title else f"Result: {title}: {text}"
        newline = self._encode("\n")
        return self._encode(line)[: self.passage_tokens - len(newline)] + newline


PROTOCOLS: dict[str, type[Protocol]] = {"tags": Tags, "lines": Lines}


def documents(tokenizer: Tokenizer, passages: Sequence[Passage], cut: int) -> list[int]:
    """Search-R1's numbered passages, each of at most `cut` tokens."""
    ids = []
    for number, (title, text) in enumerate(passages, 1):
        line = "\n" * (number > 1) + f"Doc {number}(Title: {title}) {text}"
        ids += encode_text(tokenizer, line)[:cut]
    return ids


def without_headings(documents: str) -> str:
    """Drops the headings, so that the answer "2" is not found in "Doc 2"."""
    return re.sub(r"^Doc \d+\(Title:", "", documents, flags=re.MULTILINE)


def verdict(right: bool, missing: int) -> str:
    """Says how far the search has come, and nothing of the answer."""
    text = "The draft is right." if right else "The draft is wrong."
    if missing and not right:
        text += f" Needed documents that are still to be found: {missing}."
    return text
