"""Merges token sequences into a prefix tree, whose nodes are numbered depth first.

In that order, node `j` is node `i` or an ancestor of it exactly if `j <= i < end[j]`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class PrefixTree(NamedTuple):
    """The distinct prefixes of some sequences.

    Attributes:
        tokens: The last token of each node, `[nodes]`.
        depth: Each node's position in its sequences, `[nodes]`.
        end: One past each node's last descendant, `[nodes]`.
        owner: A sequence that passes through each node, `[nodes]`.
        paths: The nodes of each sequence.
    """

    tokens: np.ndarray
    depth: np.ndarray
    end: np.ndarray
    owner: np.ndarray
    paths: list[np.ndarray]

    def ancestors(self, nodes: np.ndarray) -> np.ndarray:
        """All that some sorted `nodes` see, themselves included."""
        owners = self.owner[nodes]
        deepest = nodes[np.append(owners[1:] != owners[:-1], True)]
        parts, previous = [], -1
        for node in deepest:
            path = self.paths[self.owner[node]][: self.depth[node] + 1]
            parts.append(path[path.searchsorted(previous, "right") :])
            previous = node
        return np.concatenate(parts)

    def find(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The node at each of the `places` of the sequences `rows`."""
        starts = np.cumsum([0, *map(len, self.paths)])
        return np.concatenate(self.paths)[starts[rows] + places]


def build_tree(sequences: Sequence[np.ndarray]) -> PrefixTree:
    order, shared = sort_by_prefix(sequences)
    size = sum(map(len, sequences)) - shared.sum()
    tokens, depth, end, owner = np.zeros((4, size), np.int32)
    paths, path, first = {}, np.zeros(0, np.int32), 0
    for index, common in zip(order, shared, strict=True):
        sequence = sequences[index]
        own = np.arange(first, first := first + len(sequence) - common, dtype=np.int32)
        tokens[own], owner[own] = sequence[common:], index
        depth[own] = np.arange(common, len(sequence))
        paths[index] = path = np.concatenate([path[:common], own])
        end[path] = first
    in_order = [paths[index] for index in range(len(sequences))]
    return PrefixTree(tokens, depth, end, owner, in_order)


def sort_by_prefix(sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """An order in which each shares the most with the one before, and how much."""
    order = sorted(range(len(sequences)), key=lambda i: sort_key(sequences[i]))
    shared = np.zeros(len(order), int)
    for place in range(1, len(order)):
        shared[place] = overlap(*(sequences[i] for i in order[place - 1 : place + 1]))
    return np.array(order, int), shared


def sort_key(sequence: np.ndarray) -> bytes:
    """Big-endian bytes sort as the ids do."""
    return sequence.astype(">u4").tobytes()


def overlap(first: np.ndarray, second: np.ndarray) -> int:
    """The length of the common prefix."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())


def split_tree(
    sequences: Sequence[np.ndarray], nodes: int, rows: int | None = None
) -> list[np.ndarray]:
    """Groups the sequences into trees of at most `nodes` and `rows`."""
    order, shared = sort_by_prefix(sequences)
    lengths = np.array([len(sequences[index]) for index in order], int)
    return [order[part] for part in cut(lengths, shared, nodes, rows)]


def cut(
    lengths: np.ndarray, shared: np.ndarray, nodes: int, rows: int | None = None
) -> Iterator[slice]:
    """Cuts sorted sequences into runs, where little has to be repeated.

    A sequence that is longer than `nodes` is a run of its own.
    """
    total, start = np.cumsum(lengths - shared), 0
    repeated = np.append(shared[1:], 0)  # By a cut after each sequence.
    while start < len(lengths):
        sizes = (total[start:] - total[start] + lengths[start])[:rows]
        sizes = sizes[: max(sizes.searchsorted(nodes, "right"), 1)]
        # A run also has a fixed cost, so that a full one wins over many small ones.
        waste = (repeated[start : start + len(sizes)] + nodes / 16) / (sizes + 1)
        end = start + len(sizes) - int(waste[::-1].argmin())
        yield slice(start, end)
        start = end
