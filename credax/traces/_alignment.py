"""Sets the turns of two trials side by side."""

import itertools

from credax.traces._calls import Call, Trial

Pair = tuple[int | None, int | None]
_SAME_CALL, _SAME_TOOL, _NO_CALLS = 1000, 100, 1


def nearest(trial: Trial, others: list[Trial]) -> Trial:
    """The first of those that differ from it in the fewest calls."""
    calls = set(trial.calls)
    return min(others, key=lambda x: len(calls ^ set(x.calls)))


def align(own: Trial, other: Trial) -> list[Pair]:
    """Every turn of both, in order, with None beside one that has no counterpart.

    It is the heaviest common subsequence: equal calls count most, then calls of one
    tool, then turns that both only talk. Turns are paired as early as they can be.
    """
    rows, columns = len(own.turns), len(other.turns)
    likeness = [[_likeness(x, y) for y in other.turns] for x in own.turns]
    best = [[0] * (columns + 1) for _ in range(rows + 1)]  # From these turns on.
    for i, j in itertools.product(reversed(range(rows)), reversed(range(columns))):
        paired = likeness[i][j] + best[i + 1][j + 1]
        best[i][j] = max(paired, best[i + 1][j], best[i][j + 1])

    pairs, i, j = list[Pair](), 0, 0
    while i < rows and j < columns:
        if likeness[i][j] and best[i][j] == likeness[i][j] + best[i + 1][j + 1]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            pairs.append((i, None))
            i += 1
        else:
            pairs.append((None, j))
            j += 1
    pairs += [(x, None) for x in range(i, rows)]
    return pairs + [(None, x) for x in range(j, columns)]


def places(pairs: list[Pair]) -> dict[int, int]:
    """Maps each turn of the other trial to the turn in its place here.

    That is its counterpart, or else the own turn after the last pair before it.
    """
    last = max(own for own, _ in pairs if own is not None)
    found, following = {}, 0
    for own, other in pairs:
        if other is not None:
            found[other] = min(following, last) if own is None else own
            following = following if own is None else own + 1
    return found


def parting(own: Trial, other: Trial, pairs: list[Pair]) -> Pair | None:
    """The first pair of turns whose calls differ, if any do."""
    for i, j in pairs:
        mine, theirs = (
            set() if index is None else _identities(trial.turns[index])
            for trial, index in ((own, i), (other, j))
        )
        if mine != theirs:
            return i, j
    return None


def _likeness(own: tuple[Call, ...], other: tuple[Call, ...]) -> int:
    if not own or not other:
        return _NO_CALLS * (own == other)
    calls = _identities(own) & _identities(other)
    tools = {call.tool for call in own} & {call.tool for call in other}
    return _SAME_CALL * len(calls) + _SAME_TOOL * len(tools)


def _identities(turn: tuple[Call, ...]) -> set[str]:
    return {call.digest for call in turn}
