"""SearchArt: measures of an evidence graph, and a ladder of solvers as a filter."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_ids, as_mask, as_values
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import centre, mean, safe_root


class EvidenceMeasures(NamedTuple):
    """Measures of graphs of facts, `[...]` each. The paper's mix is not known.

    Attributes:
        depth: The greatest distance from the root to a node that it reaches.
        width: The most nodes at one distance.
        mean_degree: Twice the edges over the nodes.
        dispersion: The paper's ESD, `std / mean` of the facts per source. Reports say
            that more is better spread, but it is 0 for an even spread.
        spread: `1 - sum(share**2)` over the sources, which an even spread maximises;
            credax's own.
    """

    depth: jax.Array
    width: jax.Array
    mean_degree: jax.Array
    dispersion: jax.Array
    spread: jax.Array


@names_wrong_shape
def searchart_measures(
    edges: ArrayLike,
    root: ArrayLike,
    facts_per_source: ArrayLike,
    node_mask: ArrayLike | None = None,
) -> EvidenceMeasures:
    """How deep, wide and scattered the evidence for a question is.

    Args:
        edges: True where two nodes are joined, either way round, shape `[..., N, N]`.
        root: The node that the question starts from, shape `[...]`.
        facts_per_source: Counts, shape `[..., S]`; 0 marks padding.
        node_mask: True for real nodes, shape `[..., N]`.

    Returns:
        The measures; each is 0 without nodes, or without sources.

    Examples:
        >>> chain = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
        >>> print(searchart_measures(chain, 0, [1, 1]).depth)
        2

    References:
        Mei, Yu et al., "SearchArt", arXiv:2607.24850.
    """
    shape = as_values("edges", edges, "N, N").shape[:-1]
    edges, size = as_mask("edges", edges, (*shape, shape[-1])), shape[-1]
    real = as_mask("node_mask", node_mask, shape)
    start = real & (jnp.arange(size) == as_ids("root", root, shape[:-1])[..., None])
    edges = (edges | edges.mT) & real[..., None] & real[..., None, :]
    edges &= ~jnp.eye(size, dtype=bool)

    def expand(seen: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        level = (edges & seen[..., None, :]).any(-1) & ~seen
        return seen | level, level.sum(-1)

    _, levels = jax.lax.scan(expand, start, length=size)

    sources = as_values("facts_per_source", facts_per_source, "S").shape[-1]
    facts = as_values("facts_per_source", facts_per_source, (*shape[:-1], sources))
    used = facts > 0
    share = jnp.where(used, facts / facts.sum(-1, where=used, keepdims=True), 0)
    std = safe_root(mean(jnp.square(centre(share, used)), used))[..., 0]
    return EvidenceMeasures(
        depth=(levels > 0).sum(0),
        width=jnp.maximum(levels.max(0), start.sum(-1)),
        mean_degree=edges.sum((-2, -1)) / jnp.maximum(real.sum(-1), 1),
        dispersion=std * used.sum(-1),
        spread=jnp.where(used.any(-1), 1 - jnp.square(share).sum(-1), 0.0),
    )


@names_wrong_shape
def searchart_keep(
    solved_unaided: ArrayLike, solved_by_weak: ArrayLike, solved_by_strong: ArrayLike
) -> jax.Array:
    """Keeps questions that need search, are hard, and can be shown to have an answer.

    Such a question fails without tools, is solved by the weak agent at most half the
    time, and by the strong one at least once. This follows reports of the paper. Drop
    questions that give their answer away beforehand.

    Args:
        solved_unaided: Whether a model without tools succeeded, shape `[...]`.
        solved_by_weak: Likewise for each of a weak agent's attempts, `[..., N]`.
        solved_by_strong: And for each of a strong agent's, shape `[..., M]`.

    Returns:
        True for the questions to train on, shape `[...]`.

    Examples:
        >>> print(searchart_keep([0, 0, 1], [[0, 1], [1, 1], [0, 0]], [[1], [1], [1]]))
        [ True False False]
    """
    weak = as_values("solved_by_weak", solved_by_weak, "N") != 0
    hard = 2 * weak.sum(-1) <= weak.shape[-1]
    tries = as_values("solved_by_strong", solved_by_strong, "M").shape[-1]
    strong = as_mask("solved_by_strong", solved_by_strong, (*hard.shape, tries))
    return (
        ~as_mask("solved_unaided", solved_unaided, hard.shape) & hard & strong.any(-1)
    )
