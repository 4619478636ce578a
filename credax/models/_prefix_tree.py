"""Merges token sequences into a prefix tree, laid out depth first in blocks.

In depth-first order, any ancestor of a block's token that lies outside the block is an
ancestor of the block's first token. So the only keys and values to keep between blocks
are those of one path from the root.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class PrefixTree(NamedTuple):
    """The distinct prefixes of some sequences.

    Attributes:
        tokens: The last token of each node, in depth-first order, `[nodes]`.
        depth: Each node's position in its sequences, `[nodes]`.
        tails: For each sequence, the nodes of its last few tokens.
    """

    tokens: np.ndarray
    depth: np.ndarray
    tails: list[np.ndarray]


def build_tree(
    sequences: Sequence[np.ndarray], tail_lengths: Sequence[int]
) -> PrefixTree:
    """Sorts the sequences, after which each shares the most with the one before."""
    # Big-endian bytes sort as the ids do.
    order = sorted(
        range(len(sequences)), key=lambda i: sequences[i].astype(">u4").tobytes()
    )
    tokens, depth, tails = [], [], {}
    previous = path = np.zeros(0, np.int64)
    size = 0
    for index in order:
        sequence = sequences[index]
        overlap = min(len(previous), len(sequence))
        differs = np.append(previous[:overlap] != sequence[:overlap], True)
        shared = int(differs.argmax())
        tokens.append(sequence[shared:])
        depth.append(np.arange(shared, len(sequence)))
        path = np.concatenate([path[:shared], size + np.arange(len(sequence) - shared)])
        tails[index] = path[len(path) - tail_lengths[index] :].copy()
        size += len(sequence) - shared
        previous = sequence
    in_order = [tails[index] for index in range(len(sequences))]
    return PrefixTree(np.concatenate(tokens), np.concatenate(depth), in_order)


class TreeBlock(NamedTuple):
    """`L` consecutive nodes, and their place in a cache that holds their ancestors."""

    tokens: np.ndarray
    depth: np.ndarray
    slots: np.ndarray
    mask: np.ndarray  # The slots of each node and its ancestors, `[L, slots in use]`.


def blocks(tree: PrefixTree, size: int) -> Iterator[TreeBlock]:
    """Cuts the tree into blocks, which use at most its depth plus `size` slots."""
    # Padding has depth 0: roots of their own, which nothing attends to.
    padded = (
        np.pad(a, (0, -len(a) % size)).reshape(-1, size)
        for a in (tree.tokens, tree.depth)
    )
    index = np.arange(size)
    # The slots of the latest node and its ancestors, by depth.
    path = np.zeros(0, np.int64)
    for tokens, depth in zip(*padded, strict=True):
        path = path[: depth[0]]
        # Node j is an ancestor of a later node i if all of j + 1 ... i lie deeper.
        between = np.where(index[:, None] > index, depth[:, None], depth.max() + 1)
        within = (index[:, None] >= index) & (np.minimum.accumulate(between) > depth)
        # The nodes that outlive the block get the lowest free slots, to stay compact.
        free = np.setdiff1d(np.arange(len(path) + size), path)[:size]
        slots = free[np.argsort(np.argsort(~within[-1], kind="stable"))]

        mask = np.zeros((size, max(free[-1], path.max(initial=0)) + 1), bool)
        mask[:, path] = np.arange(len(path)) < np.minimum.accumulate(depth)[:, None]
        mask[:, slots] = within
        yield TreeBlock(tokens, depth, slots, mask)
        path = np.concatenate([path[: depth.min()], slots[within[-1]]])
