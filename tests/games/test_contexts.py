import itertools

import jax
import numpy as np
import pytest

from credax import Tokens
from credax.games import Turns


@pytest.mark.parametrize("blank", [[], [90], [90, 91, 92]])
def test_contexts_are_those_of_joined_lists_in_numpy_and_under_jit(blank):
    prompt, parts, lead_in = [1, 2], [[3], [], [4, 5, 6], [7, 8]], [80, 81]
    turns, given = (
        Turns.of(prompt, *parts),
        (Tokens.of(lead_in, 3), Tokens.of(blank, 4)),
    )
    traced = jax.jit(lambda turns, keep: turns.context(keep, *given, width=16))
    for keep in itertools.product([False, True], repeat=4):
        shown = (x if kept else blank for x, kept in zip(parts, keep, strict=True) if x)
        expected = [*itertools.chain(prompt, *shown, lead_in)]
        assert turns.context(np.array(keep), *given).ids.tolist() == expected
        padded = traced(turns, np.array(keep))
        assert padded.tolist() == expected and not padded.ids[len(expected) :].any()
