"""Turns drawn samples into the tensors of a pre-training step, in the loader's workers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from schemas.runtime.hashing import stable_hash
from trainer.model.packer import ModelInputs, Packer, TowerInputs, long_tensor
from trainer.model.queries import LazyImage, Part, Query
from trainer.model.tokenizer import visible_tokens
from trainer.pretraining.losses import NOT_IN_PAIR, PAIR_CAPTION, PAIR_IMAGE, Walks
from trainer.pretraining.samples import SampledEntity, SubgraphSample, TripletSample
from trainer.pretraining.stream import Stream


class TeacherInputs(NamedTuple):
    """What KD's teacher encodes. It reuses the student's images, so they are copied only once."""

    image_rows: Tensor  # its images, as rows of the student's
    texts: TowerInputs
    teacher_rows: Tensor  # for each distilled entity, its row in the teacher's embeddings
    student_rows: Tensor  # and in the student's, for when frozen towers are their own teacher


class PretrainBatch(NamedTuple):
    """One micro-batch."""

    inputs: ModelInputs
    teacher: TeacherInputs
    walks: Walks
    labels: dict[str, Tensor]  # passed on to the losses as they are


def make_batch(
    stream: Stream,
    packer: Packer,
    relations: Sequence[str],
    step: int,
    index: int = 0,
    count: int = 1,
) -> PretrainBatch:
    """Returns micro-batch `index` of the `count` in a step's global batch.

    It takes the model's packer and relations, and not the model, so that workers hold no weights.
    """
    samples, subgraphs = stream.samples(step, index, count)
    return collate(samples, subgraphs, packer, relations, has_pairs=stream.per_batch["pairs"] > 0)


def collate(
    samples: Sequence[TripletSample],
    subgraphs: Sequence[SubgraphSample],
    packer: Packer,
    relations: Sequence[str],
    has_pairs: bool = True,
) -> PretrainBatch:
    """Lists the queries and labels that the losses need, and packs them into tensors.

    Each name in `queries` and `labels` becomes a feature, with one row for each item of its list.
    `relations` lists the classes of E2R. `has_pairs` says whether the run has any image-text pairs,
    even if this micro-batch has none.
    """
    nodes = [node for graph in subgraphs for node in graph.nodes]
    # A text that is only ever a head would otherwise never be a negative.
    extra_negatives = [s.head for s in samples if s.head.is_text and not s.is_pair]
    hard_negatives = [
        (s.head, text) for s in samples if s.phrase for text in s.phrase.hard_negatives
    ]
    distilled = list(_distilled_parts(samples, has_pairs))
    queries = {
        # These give Y. A region has no relation, like an image in retrieval or classification.
        "queries": [Query(s.head.part, None if s.phrase else s.relation) for s in samples],
        "tails": [Query(tail=s.tail.part) for s in samples],
        "extra_negatives": [Query(tail=head.part) for head in extra_negatives],
        "hard_negatives": [Query(tail=text) for _, text in hard_negatives],
        "nodes": [Query(tail=node.part) for node in nodes],
        "student": [Query.alone(part) for part, _ in distilled],
        # These give R.
        "triplet_r": [Query(s.head.part, None, s.tail.part) for s in samples],
        "edge_r": [
            Query(graph.nodes[edge.head].part, None, graph.nodes[edge.tail].part)
            for graph in subgraphs
            for edge in graph.edges
        ],
    }
    relation_classes = {phrase: number for number, phrase in enumerate(relations)}
    labels = {
        "head_identities": _identities([s.head for s in samples]),
        "tail_identities": _identities([s.tail for s in samples]),
        "extra_negative_identities": _identities(extra_negatives),
        "hard_negative_identities": _identities([region for region, _ in hard_negatives]),
        "node_identities": _identities(nodes),
        "relations": long_tensor([relation_classes[s.relation] for s in samples]),
        "negated": long_tensor([bool(s.phrase and s.phrase.negated) for s in samples]),
        "node_subgraphs": long_tensor([graph.number for graph in subgraphs for _ in graph.nodes]),
        "pair_roles": long_tensor([role for _, role in distilled]),
    }
    parts = packer.parts_of(queries)
    return PretrainBatch(
        inputs=ModelInputs(
            packer.pack_parts(parts), packer.pack_queries(queries, parts, ("triplet_r", "edge_r"))
        ),
        teacher=_teacher_inputs([part for part, _ in distilled], parts, packer),
        walks=_walks(subgraphs),
        labels=labels,
    )


def _identities(entities: Sequence[SampledEntity]) -> Tensor:
    """Returns [entities, 4], whose columns are the fields of `losses.Entities` after `y`.

    They travel as one tensor because each feature costs an all-gather.
    """
    rows = []
    for entity in entities:
        # Texts are equal if their tokens are, and images if their pixels are.
        part = entity.part
        content = visible_tokens(part) if isinstance(part, str) else (entity.digest or entity.id,)
        id_hash = stable_hash(entity.id) - 2**63  # shifted into the range of int64
        content_hash = stable_hash(*content) - 2**63
        rows.append((id_hash, content_hash, int(not entity.is_text), entity.degree))
    return long_tensor(rows).view(-1, 4)


def _distilled_parts(
    samples: Sequence[TripletSample], has_pairs: bool
) -> Iterator[tuple[Part, int]]:
    """Yields the images and texts that KD applies to, each with its role in a pair.

    Regions and their phrases are left out, because CLIP is often wrong about them. A graph's images
    are distilled only in a run without pairs, because the pairs' images are enough.
    """
    for sample in samples:
        if sample.distilled and not sample.phrase:
            for entity in sorted((sample.head, sample.tail), key=lambda entity: entity.is_text):
                if sample.is_pair:
                    yield entity.part, PAIR_CAPTION if entity.is_text else PAIR_IMAGE
                elif entity.is_text or not has_pairs:
                    yield entity.part, NOT_IN_PAIR


def _teacher_inputs(
    distilled: list[Part], student_parts: list[Part], packer: Packer
) -> TeacherInputs:
    """Packs the `distilled` parts, all of which are among the student's."""
    parts = packer.distinct(distilled)
    teacher_row = {part: row for row, part in enumerate(parts)}
    student_row = {part: row for row, part in enumerate(student_parts)}
    return TeacherInputs(
        image_rows=long_tensor(
            [student_row[part] for part in parts if isinstance(part, LazyImage)]
        ),
        texts=packer.pack_parts([part for part in parts if isinstance(part, str)]),
        teacher_rows=long_tensor([teacher_row[part] for part in distilled]),
        student_rows=long_tensor([student_row[part] for part in distilled]),
    )


def _walks(subgraphs: Sequence[SubgraphSample]) -> Walks:
    """Returns every walk of one or two edges that does not return to its start.

    A walk may follow an edge in either direction. Nodes and edges are numbered across subgraphs.
    """
    walks = []
    node_offset = edge_offset = 0
    for graph in subgraphs:
        hops = [
            (node_offset + start, node_offset + end, number)
            for number, edge in enumerate(graph.edges, edge_offset)
            for start, end in ((edge.head, edge.tail), (edge.tail, edge.head))
        ]
        for start, middle, first_edge in hops:
            walks.append((start, middle, first_edge, -1))
            walks += [
                (start, end, first_edge, second_edge)
                for origin, end, second_edge in hops
                if origin == middle and end != start
            ]
        node_offset += len(graph.nodes)
        edge_offset += len(graph.edges)
    return Walks(*long_tensor(walks).view(-1, 4).T.contiguous())
