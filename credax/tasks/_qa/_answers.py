"""Scores a short answer against the accepted ones, much as SQuAD and Search-R1 do."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

SEPARATOR = ";"  # Between several answers, which often hold commas.
_ARTICLES = ("a", "an", "the")
_DASHES = re.compile("[\u2010-\u2015\u2212]")
# The group keeps a number's sign and inner marks: -5 is not 5, nor 1.5 15.
_MARKS = re.compile(
    r"((?<![\w.-])(?:-(?=[\w$\\.(])|\.(?=\d))"
    r"|(?<=\d)(?:[-./:]|,(?!\d{3}\b))(?=\d)|(?<=\w)[<>^](?=\w))"
    r"|[^\w\s]|_"
)
# Chinese and Japanese have no spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def exact_match(prediction: str, answers: str | Sequence[str]) -> float:
    """1 if the prediction equals any answer, but for case, punctuation and articles.

    A number keeps its sign and its decimal point.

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
        shared = (Counter(predicted) & Counter(gold)).total()
        return 2 * shared / (len(predicted) + len(gold))

    return max(map(against, _accepted(answers)), default=0.0)


def list_f1(prediction: str, items: Sequence[Sequence[str]]) -> float:
    """The F1 of a list against the gold items, each of which is given by its aliases.

    Examples:
        >>> list_f1("Rhine; the Nile; Po", [["Nile", "Nile River"]])
        0.5
    """
    listed = unicodedata.normalize("NFKC", prediction).split(SEPARATOR)
    given = set(map(tuple, _accepted(listed)))
    named = [given & set(map(tuple, _accepted(aliases))) for aliases in items]
    # Two aliases of one item are one match, and so is one alias of two items.
    matches = min(sum(map(bool, named)), len(set().union(*named)))
    return 2 * matches / (len(given) + len(items))


def mentions(text: str, answers: Sequence[str]) -> bool:
    """Whether the text holds any answer, as whole words."""
    plain = f" {' '.join(plain_words(text))} "
    return any(f" {' '.join(words)} " in plain for words in _accepted(answers))


def plain_words(text: str) -> list[str]:
    """Text of nothing but articles and marks, such as the grade A+, keeps them."""
    text = _DASHES.sub("-", unicodedata.normalize("NFKC", text).casefold())
    bare = _MARKS.sub(lambda mark: mark[1] or _kept_mark(mark[0]), text)
    words = [word for word in _WORD.findall(bare) if word not in _ARTICLES]
    return words or text.strip().removesuffix(".").split()


def _kept_mark(character: str) -> str:
    """Keeps Hindi's or Thai's vowel signs, which a regex takes for no letters."""
    return character * unicodedata.category(character).startswith("M")


def _accepted(answers: str | Sequence[str]) -> list[list[str]]:
    listed = [answers] if isinstance(answers, str) else answers
    return list(filter(None, map(plain_words, listed)))
