"""Finds what is both held out and in training, by what the model sees: tokens and pixels."""

from collections.abc import Iterator
from itertools import product
from threading import Lock
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from schemas.records import Edge, Entity, Record, Subgraph, Triplet
from schemas.seen_data import text_hash

TEXTS_COMPARED = 64  # of each end of a record, which seldom holds more than 16


class Overlap(NamedTuple):
    held_out_source: str
    held_out_key: str
    training_source: str
    training_key: str
    is_same_fact: bool  # or else it has the same two ends, in either order


class HeldOut:
    """All held-out triplets, each with the training records that have its two ends."""

    def __init__(self) -> None:
        self._facts: list[tuple[str, str, frozenset[object], str, frozenset[object]]] = []
        self._forms: set[object] = set()
        # By two ends, and also by (head, relation, tail): the least training key of each source.
        self._trained: dict[object, dict[str, str]] = {}
        self._lock = Lock()

    def add(self, key: str, record: Record) -> None:
        with self._lock:
            for heads, relation, tails in _facts(record):
                self._facts.append((record.value.source, key, heads, relation, tails))
                self._forms |= heads | tails
                for head, tail in product(heads, tails):
                    for view in _views(head, relation, tail):
                        self._trained.setdefault(view, {})

    def compare(self, key: str, record: Record) -> None:
        """Takes in a training record, once all held-out ones have been added."""
        source = record.value.source
        for heads, relation, tails in _facts(record) if self._forms else ():
            for head, tail in product(heads & self._forms, tails & self._forms):
                for view in _views(head, relation, tail):
                    if (keys := self._trained.get(view)) is not None:
                        with self._lock:
                            keys[source] = min(key, keys.get(source, key))

    def overlaps(self) -> set[Overlap]:
        return {
            Overlap(source, key, *training, isinstance(view, tuple))
            for source, key, heads, relation, tails in self._facts
            for head, tail in product(heads, tails)
            for view in _views(head, relation, tail)
            for training in self._trained[view].items()
        }


def _views(head: object, relation: str, tail: object) -> tuple[object, object]:
    return frozenset((head, tail)), (head, relation, tail)


def _facts(record: Record) -> Iterator[tuple[frozenset[object], str, frozenset[object]]]:
    value, ends = record.value, [_forms(entity, record) for entity in record.value.entities]
    edges = value.edges if isinstance(value, Subgraph) else ()
    if not isinstance(value, Subgraph):  # a region has one crop, which is both of its ends
        edges = (Edge(0, value.relations[0], int(isinstance(value, Triplet))),)
    return ((ends[edge.head], edge.relation, ends[edge.tail]) for edge in edges)


def _forms(entity: Entity, record: Record) -> frozenset[object]:
    """Visual Genome is split by photo, so a crop stands for its photo."""
    if record.value.source == "visual_genome":
        return frozenset([entity.id.rpartition(":")[0]])
    images = (xxh3_64_intdigest(record.members[name]) for name in entity.images)
    return frozenset(
        [(record.value.source, entity.id), *map(text_hash, entity.texts[:TEXTS_COMPARED]), *images]
    )
