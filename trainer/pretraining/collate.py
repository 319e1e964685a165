"""From drawn samples to the tensors of a pre-training step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from trainer.model.packer import ModelInputs, Packer, TowerInputs, long_tensor
from trainer.model.queries import LazyImage, Part, Query
from trainer.pretraining.samples import SampledEntity, SubgraphSample, TripletSample


class TeacherInputs(NamedTuple):
    """What the teacher sees. Its images are rows of the student's, so they travel once."""

    images: Tensor
    texts: TowerInputs
    rows: Tensor  # for each distilled entity, its row among those images and texts
    student_rows: Tensor  # and among the student's, for when the towers are the same


class PretrainBatch(NamedTuple):
    inputs: ModelInputs
    taught: TeacherInputs
    walks: Tensor
    labels: dict[str, Tensor]  # passed to the losses as they are


def collate(
    samples: Sequence[TripletSample],
    subgraphs: Sequence[SubgraphSample],
    packer: Packer,
    classes: Mapping[str, int],
    has_pairs: bool = True,
) -> PretrainBatch:
    nodes = [node for graph in subgraphs for node in graph.nodes]
    links = [(g.nodes[edge.head], g.nodes[edge.tail]) for g in subgraphs for edge in g.edges]
    rivals = [s.head for s in samples if _is_text(s.head.part) and not s.is_pair]
    misses = [(s.head, text) for s in samples if s.phrase for text in s.phrase.hard_negatives]
    distilled = list(_distilled(samples, has_pairs))
    queries = {
        # A region is asked with no relation, as images are in retrieval and classification.
        "queries": [Query(s.head.part, None if s.phrase else s.relation) for s in samples],
        "tails": [Query(tail=s.tail.part) for s in samples],
        "rivals": [Query(tail=head.part) for head in rivals],
        "near_misses": [Query(tail=text) for _, text in misses],
        "nodes": [Query(tail=node.part) for node in nodes],
        "student": [Query.alone(part) for part, _ in distilled],
        "links": [Query(s.head.part, None, s.tail.part) for s in samples],
        "edges": [Query(head.part, None, tail.part) for head, tail in links],
    }
    parts = packer.parts_of(queries)
    inputs = ModelInputs(
        packer.pack_parts(parts), packer.pack_queries(queries, parts, ("links", "edges"))
    )
    labels = {
        "head_identities": identities([s.head for s in samples]),
        "tail_identities": identities([s.tail for s in samples]),
        "rival_identities": identities(rivals),
        "near_miss_identities": identities([crop for crop, _ in misses]),
        "node_identities": identities(nodes),
        "relations": long_tensor([classes[s.relation] for s in samples]),
        "negated": long_tensor([bool(s.phrase and s.phrase.negated) for s in samples]),
        "subgraphs": long_tensor([graph.number for graph in subgraphs for _ in graph.nodes]),
        "pair_ends": long_tensor([end for _, end in distilled]),
    }
    walks = long_tensor(list(_walks(subgraphs))).view(-1, 4)
    return PretrainBatch(
        inputs, _taught([part for part, _ in distilled], parts, packer), walks, labels
    )


def _distilled(samples: Sequence[TripletSample], has_pairs: bool) -> Iterator[tuple[Part, int]]:
    """Each with 1 if it is a pair's image, 2 if it is a pair's caption, and otherwise 0."""
    for sample in (sample for sample in samples if sample.distilled):
        ends = sorted((sample.head.part, sample.tail.part), key=_is_text)
        if sample.is_pair:
            yield from zip(ends, (1, 2), strict=True)
        elif not sample.phrase:  # CLIP is wrong about phrases. The pairs' images are enough
            yield from ((part, 0) for part in ends if _is_text(part) or not has_pairs)


def identities(entities: Sequence[SampledEntity]) -> Tensor:
    return long_tensor([entity.identity for entity in entities]).view(-1, 4)


def _is_text(part: Part) -> bool:
    return isinstance(part, str)


def _taught(distilled: list[Part], student_parts: list[Part], packer: Packer) -> TeacherInputs:
    parts = packer.distinct(distilled)
    own, student = ({p: row for row, p in enumerate(order)} for order in (parts, student_parts))
    return TeacherInputs(
        long_tensor([student[part] for part in parts if isinstance(part, LazyImage)]),
        packer.pack_parts([part for part in parts if _is_text(part)]),
        long_tensor([own[part] for part in distilled]),
        long_tensor([student[part] for part in distilled]),
    )


def _walks(subgraphs: Sequence[SubgraphSample]) -> Iterator[tuple[int, int, int, int]]:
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
