"""Numbers observations, so that GiGPO can tell which turns began alike."""

import difflib
from collections.abc import Sequence

import numpy as np

from credax._core.checks import InputError, check_range


def number_states(
    observations: Sequence[Sequence[str]], *, similarity: float = 1.0
) -> np.ndarray:
    """Gives equal observations equal ids, for `credax.gigpo_advantages`.

    Args:
        observations: For each episode, the text that it saw before each turn.
        similarity: Below 1, a text joins the first cluster whose first member has at
            least this `difflib` ratio to it, as in GiGPO's code (0.95, or 0.9 for
            search). The result then depends on the order, and the work is quadratic:
            number one group at a time.

    Returns:
        Integers, shape `[episodes, T]`; -1 for padding.

    Examples:
        >>> number_states([["hall", "kitchen"], ["hall"]]).tolist()
        [[0, 1], [0, -1]]
    """
    check_range("similarity", similarity, 0, 1)
    if any(isinstance(episode, str) for episode in observations):
        raise InputError("observations must hold a list of texts for each episode")
    known: dict[str, int] = {}
    founders: list[str] = []

    def cluster(text: str) -> int:
        for index, founder in enumerate(founders if similarity < 1 else ()):
            if difflib.SequenceMatcher(None, text, founder).ratio() >= similarity:
                return index
        founders.append(text)
        return len(founders) - 1

    ids = np.full((len(observations), max(map(len, observations), default=0)), -1)
    for row, episode in enumerate(observations):
        for turn, text in enumerate(episode):
            if text not in known:
                known[text] = cluster(text)
            ids[row, turn] = known[text]
    return ids
