"""Grows the paper's bounded subgraphs: two hops from a centre, three neighbours a node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schemas.records import MAX_HOPS, MAX_NEIGHBOURS
from schemas.runtime.hashing import permutation, stable_hash


class Tree(NamedTuple):
    nodes: list[int]  # the centre first
    edges: list[tuple[int, int, int]]  # head's position, the graph's edge number, tail's position


class Adjacency:
    """Adjacency as sorted arrays: ConceptNet's 2.5 million edges take 1 GB as Python objects."""

    def __init__(self, heads: ArrayLike, tails: ArrayLike) -> None:
        first, second = np.array(heads, np.int64), np.array(tails, np.int64)
        proper = np.flatnonzero(first != second)
        ends = np.concatenate([first[proper], second[proper]])
        # By end, then by place: sorting values is much faster than a stable argsort.
        order = np.sort(ends << 32 | np.arange(len(ends))) & 0xFFFFFFFF
        starts = np.concatenate([[0], np.bincount(ends).cumsum()])
        # Memory views, since one item of them is read five times as fast as an array's.
        self._heads, self._tails = first.data, second.data
        self._edges, self._starts = np.tile(proper, 2)[order].data, starts.data

    def trees(self, count: int, *salt: object) -> Iterator[Tree]:
        """Up to `count` trees, each around another centre."""
        connected = np.flatnonzero(np.diff(self._starts))
        for centre in connected[permutation(len(connected), *salt)[:count]].tolist():
            yield self._grow(centre, stable_hash(*salt, centre))

    def _grow(self, centre: int, salt: int) -> Tree:
        tree = Tree([centre], [])
        frontier = range(1)
        for hop in range(MAX_HOPS):
            for position in frontier:
                self._branch(tree, position, MAX_NEIGHBOURS - (hop > 0), salt)
            frontier = range(frontier.stop, len(tree.nodes))
        return tree

    def _branch(self, tree: Tree, position: int, children: int, salt: int) -> None:
        node, full = tree.nodes[position], len(tree.nodes) + children
        for edge in self._shuffled_edges(node, salt):
            head, tail = self._heads[edge], self._tails[edge]
            neighbour, new = head + tail - node, len(tree.nodes)
            if neighbour not in tree.nodes:
                tree.nodes.append(neighbour)
                tree.edges.append((position, edge, new) if head == node else (new, edge, position))
                if len(tree.nodes) == full:
                    return

    def _shuffled_edges(self, node: int, salt: int) -> Iterator[int]:
        """A Fisher-Yates shuffle done only as far as it is read, so a hub costs no more."""
        start, stop = self._starts[node], self._starts[node + 1]
        moved: dict[int, int] = {}
        for slot in range(start, stop):
            drawn = slot + (stop - slot > 1 and stable_hash(salt, slot) % (stop - slot))
            yield self._edges[moved.get(drawn, drawn)]
            moved[drawn] = moved.get(slot, slot)
