"""Reads the records at any positions of an endless, shuffled stream of the shards."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from schemas.records import Record, RecordKind
from schemas.runtime.hashing import stable_hash
from schemas.shard_reader import ShardReader
from trainer.engine.sampler import EpochSampler, SourceMixture


class Drawn(NamedTuple):
    position: int  # in the stream
    number: int  # of the record, in the shards' index
    record: Record
    draw: int  # a hash, from which to make every random choice about this use of the record


class _Slot(NamedTuple):
    source: str
    in_source: int  # the position in that source's own stream
    position: int  # in the stream of all sources


class RecordStream:
    """The records of one kind from all sources, as an endless, shuffled stream.

    Regions with phrases are mixed in with the triplets, as a source called "phrases".
    """

    def __init__(self, reader: ShardReader, kind: RecordKind, seed: int) -> None:
        self._reader = reader
        self._salt = (seed, kind)
        ranges = defaultdict(list)
        weights = Counter[str]()
        for shard, numbers in reader.shards():
            if shard.kind == kind or (shard.kind == "phrases" and kind == "triplets"):
                source = "phrases" if shard.kind == "phrases" else shard.source
                ranges[source].append(numbers)
                weights[source] += shard.triplets or shard.records
        self.samplers = {
            source: EpochSampler(ranges[source], *self._salt, source) for source in ranges
        }
        self.mixture = SourceMixture(weights)

    def read(self, start: int, offsets: range) -> Iterator[Drawn]:
        """Yields the records at these offsets from `start`.

        They come source by source, so that neighbouring records share a range read.
        """
        slots = sorted(_Slot(*self.mixture[start + offset], start + offset) for offset in offsets)
        numbers = [self.samplers[slot.source][slot.in_source] for slot in slots]
        records = self._reader.read(numbers)
        for slot, number, (_key, record) in zip(slots, numbers, records, strict=True):
            draw = stable_hash(*self._salt, slot.source, slot.in_source)
            yield Drawn(slot.position, number, record, draw)

    def passes(self, positions: int) -> dict[str, float]:
        """Returns the epochs over each source's records that so many positions make."""
        counts = self.mixture.counts(positions)
        return {source: round(n / self.samplers[source].size, 4) for source, n in counts.items()}
