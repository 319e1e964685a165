"""Samples the subgraphs for the graph-to-entity loss.

As in the paper, each is a tree that reaches two hops from its centre, and in which no node has
more than three neighbours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from schemas.records import MAX_HOPS, MAX_NEIGHBOURS
from schemas.runtime.hashing import permutation, stable_hash


class TreeEdge(Struct, gc=False):
    number: int  # of the edge in the whole graph
    head: int  # a position in the tree's nodes
    tail: int


class Tree(NamedTuple):
    nodes: list[int]  # their numbers in the whole graph, the centre first
    edges: list[TreeEdge]


class Adjacency:
    """A graph in compressed sparse row form. Edge `n` joins the nodes `heads[n]` and `tails[n]`.

    The edges at a node, in either direction, are `_edges[_starts[node] : _starts[node + 1]]`.
    Arrays are used because ConceptNet's 2.5 million edges take 1 GB as Python objects.
    """

    def __init__(self, heads: ArrayLike, tails: ArrayLike) -> None:
        heads, tails = np.array(heads, np.int64), np.array(tails, np.int64)
        loopless = np.flatnonzero(heads != tails)
        ends = np.concatenate([heads[loopless], tails[loopless]])
        # A stable argsort of `ends`, but much faster: the low 32 bits carry each position along.
        order = np.sort(ends << 32 | np.arange(len(ends))) & 0xFFFFFFFF
        # Memory views (`.data`), since reading one item is five times as fast as from an array.
        self._heads, self._tails = heads.data, tails.data
        self._edges = np.tile(loopless, 2)[order].data
        self._starts = np.concatenate([[0], np.bincount(ends).cumsum()]).data

    def trees(self, count: int, *salt: object) -> Iterator[Tree]:
        """Yields up to `count` trees, each around a different random centre."""
        connected = np.flatnonzero(np.diff(self._starts))
        for centre in connected[permutation(len(connected), *salt)[:count]].tolist():
            yield self._grow(centre, stable_hash(*salt, centre))

    def _grow(self, centre: int, salt: int) -> Tree:
        """Grows one tree, breadth first."""
        tree = Tree([centre], [])
        frontier = range(1)  # the positions of the nodes that the last hop added
        for _ in range(MAX_HOPS):
            for parent in frontier:
                self._add_children(tree, parent, salt)
            frontier = range(frontier.stop, len(tree.nodes))
        return tree

    def _add_children(self, tree: Tree, parent: int, salt: int) -> None:
        """Adds random neighbours of the node at position `parent` that the tree does not hold."""
        node = tree.nodes[parent]
        # Every node but the centre already has one neighbour: the node that it grew from.
        full_size = len(tree.nodes) + (MAX_NEIGHBOURS if parent == 0 else MAX_NEIGHBOURS - 1)
        for edge in self._shuffled_edges(node, salt):
            is_outgoing = self._heads[edge] == node
            neighbour = self._tails[edge] if is_outgoing else self._heads[edge]
            if neighbour not in tree.nodes:
                child = len(tree.nodes)
                tree.nodes.append(neighbour)
                tree.edges.append(
                    TreeEdge(edge, parent, child) if is_outgoing else TreeEdge(edge, child, parent)
                )
                if len(tree.nodes) == full_size:
                    return

    def _shuffled_edges(self, node: int, salt: int) -> Iterator[int]:
        """Yields a node's edges in random order.

        This is a lazy Fisher-Yates shuffle, so a hub costs only the few edges that are taken.
        """
        stop = self._starts[node + 1]
        swapped: dict[int, int] = {}
        for slot in range(self._starts[node], stop):
            remaining = stop - slot
            drawn = slot + stable_hash(salt, slot) % remaining if remaining > 1 else slot
            yield self._edges[swapped.get(drawn, drawn)]
            swapped[drawn] = swapped.get(slot, slot)
