"""What is read off the last layer's output `[n, width]`, as functions for a `Stage`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import replicated
from credax.models._engine._sizes import pad
from credax.models._sampling import draw
from credax.models._transformer import Transformer, pick
from credax.trajectory import is_listed


class Queries(NamedTuple):
    """`n` questions about some sequences: what follows the token at a place?"""

    row: np.ndarray
    place: np.ndarray
    label: np.ndarray
    legal: np.ndarray | None = (
        None  # What may follow: a mask `[n, V]`, or `[n, K]` ids.
    )

    def select(self, chosen: Any) -> "Queries":
        return jax.tree.map(lambda x: x[chosen], self)

    def within(self, rows: np.ndarray) -> tuple[np.ndarray, "Queries"]:
        """The indices of those about the `rows`, and those with rows renumbered."""
        chosen = np.flatnonzero(np.isin(self.row, rows))
        order = np.argsort(rows)
        number = order[rows.searchsorted(self.row[chosen], sorter=order)]
        return chosen, self.select(chosen)._replace(row=number)

    def distinct(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One of each kind, in the order of their `nodes`; and each one's kind.

        Asking once also makes equal sequences score exactly alike.
        """
        kind = nodes.astype(np.int64) << 32 | self.label
        if self.legal is not None:
            # As bytes: `unique` compares a row of many columns very slowly.
            rows = np.ascontiguousarray(self.legal)
            limits = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
            kind = np.c_[kind, np.unique(limits, return_inverse=True)[1]]
        _, first, inverse = np.unique(kind, True, True, axis=0)
        return first, inverse.ravel()

    def for_head(self, size: int, temperature: float) -> tuple[Any, ...]:
        legal = None if self.legal is None else pad(self.legal, size, True)
        return pad(self.label.astype(np.int32), size), legal, np.float32(temperature)


def label_scores(model: Transformer, x: jax.Array, given: Any) -> jax.Array:
    """Returns each label's log-probability, and the entropy there, `[n, 2]`."""
    labels, legal, temperature = given
    hidden = model._finish(x)
    if is_listed(legal):
        log_probs = model._listed_log_probs(hidden, legal, temperature)
        labels = (legal == labels[:, None]).argmax(-1)
    else:
        log_probs = model.log_probs(hidden, temperature=temperature, legal=legal)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return replicated(jnp.stack([pick(log_probs, labels), entropy], -1))


def features(model: Transformer, x: jax.Array, given: Any) -> jax.Array:
    """The final hidden states."""
    return replicated(model._finish(x))


def sampled(model: Transformer, x: jax.Array, given: Any) -> tuple[jax.Array, ...]:
    """A next token for each row, and its log-probability."""
    keys, place, legal, temperature = given
    hidden, keys = model._finish(x), jax.random.wrap_key_data(keys)
    return replicated(draw(keys, place, model, hidden, legal, temperature))
