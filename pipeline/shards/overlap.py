"""Finds what is both held out and in training, by what the model sees: tokens and pixels."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from threading import Lock
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from schemas.records import Edge, Entity, Record, Subgraph, Triplet
from schemas.seen import text_hash


class Overlap(NamedTuple):
    held_out_source: str
    held_out_key: str
    training_source: str
    training_key: str
    is_same_fact: bool  # or else it has the same two ends, in either order


class _Fact(NamedTuple):
    source: str
    key: str
    relation: str
    heads: frozenset[object]


class HeldOut:
    """All held-out triplets, indexed by each way to see their two ends."""

    def __init__(self) -> None:
        self._by_ends: dict[frozenset[object], list[_Fact]] = defaultdict(list)
        self._forms: set[object] = set()
        self._lock = Lock()

    def add(self, key: str, record: Record) -> None:
        with self._lock:
            for heads, relation, tails in _facts(record):
                self._forms |= heads | tails
                for ends in product(heads, tails):
                    fact = _Fact(record.value.source, key, relation, heads)
                    self._by_ends[frozenset(ends)].append(fact)

    def overlaps(self, key: str, record: Record) -> set[Overlap]:
        """Those of one training record."""
        source = record.value.source
        return {
            Overlap(
                fact.source, fact.key, source, key, fact.relation == relation and h in fact.heads
            )
            for heads, relation, tails in (_facts(record) if self._forms else ())
            for h, t in product(heads & self._forms, tails & self._forms)
            for fact in self._by_ends.get(frozenset((h, t)), ())
        }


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
    return frozenset([(record.value.source, entity.id), *map(text_hash, entity.texts), *images])
