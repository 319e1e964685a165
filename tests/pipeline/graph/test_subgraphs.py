"""The sampler of bounded trees."""

from unittest.mock import Mock

import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.graph import subgraphs
from pipeline.graph.subgraphs import Adjacency

EDGES = st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), max_size=120)


@given(EDGES, st.integers(0, 2**32))
def test_trees_keep_the_bounds_and_are_as_full_as_the_graph_allows(edges, seed):
    whole = nx.Graph([edge for edge in edges if edge[0] != edge[1]])
    trees = list(Adjacency([h for h, _ in edges], [t for _, t in edges]).trees(100, seed))
    assert sorted(tree.nodes[0] for tree in trees) == sorted(whole)
    for nodes, tree_edges in trees:
        assert all(edges[e.number] == (nodes[e.head], nodes[e.tail]) for e in tree_edges)
        tree = nx.MultiGraph([edges[edge.number] for edge in tree_edges])
        assert nx.is_tree(tree) and 2 <= len(nodes) == len(tree) <= 10
        for node, hops in nx.shortest_path_length(tree, nodes[0]).items():
            assert hops <= 2 and tree.degree[node] <= 3
            if hops < 2 and tree.degree[node] < 3:
                assert set(whole[node]) <= set(nodes)


def test_a_hub_costs_only_the_edges_that_are_taken(monkeypatch):
    counted_hash = Mock(wraps=subgraphs.stable_hash)
    monkeypatch.setattr(subgraphs, "stable_hash", counted_hash)
    trees = list(Adjacency(np.arange(1, 100_001), np.zeros(100_000)).trees(1000, 0))
    assert [len(tree.nodes) for tree in trees] == [4] * 1000
    assert counted_hash.call_count < 10 * len(trees)
    assert len({node for tree in trees for node in tree.nodes}) > 2900  # not always the first edges
