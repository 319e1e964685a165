"""From drawn samples to the tensors of a pre-training step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from trainer.data.samples import Drawn, GraphSample, Sample
from trainer.model.queries import Inputs, Packer, Part, Picture, Query, TowerInputs, longs


class Taught(NamedTuple):
    """What the teacher sees. Its pictures are rows of the student's, so they travel once."""

    pictures: Tensor
    texts: TowerInputs
    rows: Tensor  # for each distilled entity, its row among those pictures and texts


class Batch(NamedTuple):
    inputs: Inputs
    taught: Taught
    walks: Tensor
    labels: dict[str, Tensor]  # passed to the losses as they are


def collate(
    samples: Sequence[Sample],
    subgraphs: Sequence[GraphSample],
    packer: Packer,
    classes: Mapping[str, int],
) -> Batch:
    nodes = [node for graph in subgraphs for node in graph.nodes]
    links = [(g.nodes[edge.head], g.nodes[edge.tail]) for g in subgraphs for edge in g.edges]
    distilled: list[Part] = []  # a pair's picture comes before its caption, whichever is the head
    for sample in samples:
        if sample.distilled:
            distilled += sorted((sample.head.part, sample.tail.part), key=_is_text)
    queries = {
        "queries": [Query(s.head.part, s.relation) for s in samples],
        "tails": [Query(tail=s.tail.part) for s in samples],
        "nodes": [Query(tail=node.part) for node in nodes],
        "student": [Query.alone(part) for part in distilled],
        "links": [Query(s.head.part, None, s.tail.part) for s in samples],
        "edges": [Query(head.part, None, tail.part) for head, tail in links],
    }
    inputs = packer.pack(queries, r=("links", "edges"))
    labels = {
        "head_identities": identities([s.head for s in samples]),
        "tail_identities": identities([s.tail for s in samples]),
        "node_identities": identities(nodes),
        "relations": longs([classes[s.relation] for s in samples]),
        "subgraphs": longs([graph.number for graph in subgraphs for _ in graph.nodes]),
    }
    walks = longs(list(_walks(subgraphs))).view(-1, 4)
    return Batch(inputs, _taught(distilled, packer.parts_of(queries), packer), walks, labels)


def identities(entities: Sequence[Drawn]) -> Tensor:
    return longs([entity.identity for entity in entities]).view(-1, 3)


def _is_text(part: Part) -> bool:
    return isinstance(part, str)


def _taught(distilled: list[Part], student_parts: list[Part], packer: Packer) -> Taught:
    parts = packer.distinct(distilled)
    own, student = ({p: row for row, p in enumerate(order)} for order in (parts, student_parts))
    return Taught(
        longs([student[part] for part in parts if isinstance(part, Picture)]),
        packer.pack_parts([part for part in parts if _is_text(part)]),
        longs([own[part] for part in distilled]),
    )


def _walks(subgraphs: Sequence[GraphSample]) -> Iterator[tuple[int, int, int, int]]:
    """Every walk of one or two edges that does not return to its start, for `graph_features`."""
    first_node = first_edge = 0
    for graph in subgraphs:
        steps = [
            (first_node + start, first_node + end, number)
            for number, edge in enumerate(graph.edges, first_edge)
            for start, end in ((edge.head, edge.tail), (edge.tail, edge.head))
        ]
        for start, middle, first in steps:
            yield start, middle, first, -1
            for origin, end, second in steps:
                if origin == middle and end != start:
                    yield start, end, first, second
        first_node += len(graph.nodes)
        first_edge += len(graph.edges)
