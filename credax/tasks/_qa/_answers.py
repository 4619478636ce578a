"""Scores a short answer against the accepted ones, as SQuAD and Search-R1 do."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def exact_match(prediction: str, answers: str | Sequence[str]) -> float:
    """1 if the prediction equals any answer, but for case, punctuation and articles.

    Examples:
        >>> exact_match("The Nile.", ["Nile", "Nile River"])
        1.0
    """
    return float(plain_words(prediction) in _accepted(answers))


def f1_score(prediction: str, answers: str | Sequence[str]) -> float:
    """The best word-level F1 against any answer; repeated words count each time.

    Examples:
        >>> f1_score("the blue Nile river", "Nile")
        0.5
    """
    predicted = plain_words(prediction)

    def against(gold: list[str]) -> float:
        if predicted == gold:
            return 1.0
        shared = (Counter(predicted) & Counter(gold)).total()
        return 2 * shared / (len(predicted) + len(gold))

    return max(map(against, _accepted(answers)), default=0.0)


def mentions(text: str, answers: Sequence[str]) -> bool:
    """Whether any answer is in the text; as in SPADER's code, even within a word."""
    plain = " ".join(plain_words(text))
    return any(" ".join(words) in plain for words in _accepted(answers) if words)


def _accepted(answers: str | Sequence[str]) -> list[list[str]]:
    return [
        plain_words(a) for a in ([answers] if isinstance(answers, str) else answers)
    ]


def plain_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
