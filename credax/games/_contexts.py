"""The answer game's contexts: an episode as it reads with only some of its turns.

Training, the bridge and `attribute` all build theirs here. It runs in NumPy on NumPy
arrays, and is traceable on JAX's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from credax.trajectory import Tokens

_NOTHING = Tokens(np.zeros(0, np.int32), np.int32(0))  # type: ignore[arg-type]


def before_answer(turn_mask: Any, answered: Any) -> Any:
    """The turns that a context may show: none holds or follows the answer."""
    return turn_mask & (answered.cumsum(-1) == 0)


class Turns(NamedTuple):
    """A prompt and `T` turns, one after another in `ids`."""

    ids: Any
    sizes: Any  # `[1 + T]`

    @classmethod
    def of(cls, *parts: Sequence[int]) -> Self:
        ids = np.concatenate([np.array(part, np.int32) for part in parts])
        return cls(ids, np.array([len(part) for part in parts]))

    def context(
        self, keep: Any, lead_in: Tokens, blank: Tokens = _NOTHING, width: int = 0
    ) -> Tokens:
        """The prompt, each turn to `keep` or else a blank, and then the lead-in.

        Later turns move up. Under `jit`, the result needs a `width` to be padded to.
        """
        xp = self.ids.__array_namespace__()
        pool = xp.concat([self.ids, blank.ids, lead_in.ids])
        kept = xp.concat([xp.ones(1, dtype=bool), keep]) | (self.sizes == 0)
        starts = xp.where(kept, self.sizes.cumsum() - self.sizes, len(self.ids))
        starts = xp.append(starts, len(pool) - len(lead_in.ids))
        sizes = xp.append(xp.where(kept, self.sizes, blank.length), lead_in.length)
        ends = sizes.cumsum()
        places = xp.arange(width or ends[-1])
        part = xp.searchsorted(ends[:-1], places, side="right")
        ids = xp.take(pool, places + (starts + sizes - ends)[part], mode="clip")
        return Tokens(xp.where(places < ends[-1], ids, 0), ends[-1])
