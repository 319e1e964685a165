"""Finds held-out triplets that also occur in training, judged by tokens and pixels, not by ids."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import product
from threading import Lock
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from schemas.records import Entity, Record, Subgraph
from schemas.seen_data import text_hash

MAX_TEXTS_COMPARED = 64  # of each entity in a record, which seldom holds more than 16

Forms = frozenset[Hashable]  # all that identifies an entity: its id, and hashes of texts and images


class RecordId(NamedTuple):
    source: str
    key: str


class Overlap(NamedTuple):
    held_out: RecordId
    training: RecordId
    is_same_fact: bool  # otherwise the two only have the same ends, in either order


class OverlapFinder:
    """Indexes the held-out triplets, and then looks up each training record. It is thread-safe."""

    def __init__(self) -> None:
        self._held_out_forms: set[Hashable] = set()
        # Both are indexed by the results of `_signatures`.
        self._held_out: dict[Hashable, list[RecordId]] = defaultdict(list)
        self._first_training_keys: dict[Hashable, dict[str, str]] = defaultdict(dict)  # by source
        self._lock = Lock()

    def add_held_out(self, key: str, record: Record) -> None:
        record_id = RecordId(record.value.source, key)
        with self._lock:
            for heads, relation, tails in _facts(record):
                self._held_out_forms |= heads | tails
                for signature in _signatures(heads, relation, tails):
                    self._held_out[signature].append(record_id)

    def add_training(self, key: str, record: Record) -> None:
        """Notes what a training record shares. All held-out records must have been added."""
        if not (forms := self._held_out_forms):
            return
        for heads, relation, tails in _facts(record):
            for signature in _signatures(heads & forms, relation, tails & forms):
                if signature in self._held_out:
                    with self._lock:
                        keys = self._first_training_keys[signature]
                        keys[record.value.source] = min(key, keys.get(record.value.source, key))

    def overlaps(self) -> set[Overlap]:
        """Returns the overlaps. Records of the same fact also appear as having the same ends."""
        return {
            Overlap(held_out, RecordId(source, key), is_same_fact=isinstance(signature, tuple))
            for signature, keys in self._first_training_keys.items()
            for held_out in self._held_out[signature]
            for source, key in keys.items()
        }


def _signatures(heads: Forms, relation: str, tails: Forms) -> Iterator[Hashable]:
    """Yields, for each way to show a fact, its two ends as a set and the whole fact as a tuple."""
    for head, tail in product(heads, tails):
        yield frozenset((head, tail))
        yield head, relation, tail


def _facts(record: Record) -> list[tuple[Forms, str, Forms]]:
    """Returns the head, relation and tail of each fact. A region's one crop is both of its ends."""
    forms = [_forms(entity, record) for entity in record.value.entities]
    if isinstance(record.value, Subgraph):
        return [(forms[edge.head], edge.relation, forms[edge.tail]) for edge in record.value.edges]
    return [(forms[0], record.value.relations[0], forms[-1])]


def _forms(entity: Entity, record: Record) -> Forms:
    """Returns an entity's forms. Visual Genome is split by photo, so a crop has its photo's."""
    if record.value.source == "visual_genome":
        return frozenset([entity.id.rpartition(":")[0]])
    texts = map(text_hash, entity.texts[:MAX_TEXTS_COMPARED])
    images = (xxh3_64_intdigest(record.members[name]) for name in entity.images)
    return frozenset([(record.value.source, entity.id), *texts, *images])
