"""Encodes one task's records, shuffles them, and writes them as one tar for each kind of record.

Each tar appears whole or not at all, so running a task again, or twice at once, does no harm.
"""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate, chain

import pyarrow as pa
from isal.isal_zlib import crc32
from msgspec import Struct
from xxhash import xxh3_64_digest

from pipeline.output.build_folder import BuildFolder, shard_path
from pipeline.output.task_result import TaskResult
from schemas.io import storage
from schemas.manifest import INDEX_SCHEMA, Shard
from schemas.records import TAR_BLOCK, Record, RecordKind, RecordValue, Triplet, encode_record
from schemas.relations import CAPTION_OF, IMAGE_OF
from schemas.runtime.hashing import permutation
from schemas.seen_data import fact_hashes
from schemas.texts import may_be_truncated

BUFFER_BYTES = 1 << 20
MAX_BYTES_IN_MEMORY = 160 << 20  # of one task's records; a large CC3M tar has more


class EncodedRecord(Struct, gc=False):
    """A record as tar members, waiting to be written."""

    key: str
    data: bytes | int  # its bytes, or their offset in the overflow file
    size: int
    crc: int
    triplets: int


class ShardWriter:
    """Holds a task's records from `encode` until `commit`, and fills in the task's result."""

    def __init__(self, result: TaskResult, task_number: int, seed: int) -> None:
        self._result = result
        self._number = task_number
        self._seed = seed
        self._records: dict[RecordKind, list[EncodedRecord]] = defaultdict(list)
        # Holds the records beyond MAX_BYTES_IN_MEMORY. `commit` closes it.
        self._overflow = tempfile.TemporaryFile(buffering=BUFFER_BYTES)  # noqa: SIM115

    def encode(self, records: Iterable[Record]) -> None:
        """Encodes and counts all of the task's records. Call it once."""
        result = self._result
        total_bytes = 0
        by_relation = Counter[str]()
        triplets: list[Triplet] = []
        training_facts: list[RecordValue] = []
        for record in records:
            value, kind, count = record.value, record.kind, record.triplet_count
            key = f"{result.source}-{kind}-{self._number:05d}-{len(self._records[kind]):06d}"
            data = encode_record(key, record)
            encoded = EncodedRecord(key, data, len(data), crc32(data), count)
            self._records[kind].append(encoded)
            total_bytes += len(data)
            if total_bytes > MAX_BYTES_IN_MEMORY:
                encoded.data = self._overflow.tell()
                self._overflow.write(data)
            if isinstance(value, Triplet):
                triplets.append(value)
                by_relation[value.relation] += count
            else:
                result.relations.update(value.relations)
            if kind in ("triplets", "subgraphs"):
                training_facts.append(value)
        self._overflow.flush()
        result.by_relation = dict(by_relation)
        result.relations.update(by_relation)
        if "pairs" in self._records:  # stored as IMAGE_OF, but the trainer draws their direction
            result.relations.add(CAPTION_OF)
        result.fact_hashes = bytearray(fact_hashes(training_facts)[0].tobytes())
        _count_entities(triplets, result)

    def commit(self, output: BuildFolder) -> TaskResult:
        """Writes the shards, closes the overflow file, and returns the completed result."""
        with self._overflow:
            for kind, records in self._records.items():
                self._write_shard(kind, records, output)
        return self._result

    def _write_shard(
        self, kind: RecordKind, records: list[EncodedRecord], output: BuildFolder
    ) -> None:
        path = shard_path(self._result.source, kind, self._number)
        records = [records[i] for i in permutation(len(records), self._seed, path).tolist()]
        overflow = self._overflow.fileno()
        contents = (
            r.data if isinstance(r.data, bytes) else os.pread(overflow, r.size, r.data)
            for r in records
        )
        size, sha256 = _write_tar(contents, output.destination(path))
        triplets = sum(record.triplets for record in records)
        self._result.shards.append(
            Shard(path, self._result.source, kind, len(records), triplets, size, sha256)
        )
        index = {
            "key": [record.key for record in records],
            "shard": [path] * len(records),
            "offset": list(accumulate((record.size for record in records[:-1]), initial=0)),
            "size": [record.size for record in records],
            "crc32": [record.crc for record in records],
        }
        self._result.indexes.append(pa.record_batch(index, INDEX_SCHEMA).serialize().to_pybytes())


def _write_tar(records: Iterable[bytes], url: str) -> tuple[int, str]:
    """Writes encoded records and the two empty blocks that end a tar. Returns size and SHA-256."""
    digest = hashlib.sha256()
    with storage.atomic_write(url, durable=False) as draft, draft.open("wb", BUFFER_BYTES) as tar:
        for data in chain(records, [bytes(2 * TAR_BLOCK)]):
            digest.update(data)
            tar.write(data)
        return tar.tell(), digest.hexdigest()


def _count_entities(triplets: list[Triplet], result: TaskResult) -> None:
    """Records in `result` what the manifest needs to count distinct texts, images and degrees."""
    entities = [entity for triplet in triplets for entity in (triplet.head, triplet.tail)]
    texts = {text for entity in entities for text in entity.texts}
    result.dev_triplets = sum(triplet.split == "dev" for triplet in triplets)
    result.long_texts = set(filter(may_be_truncated, texts))
    result.text_hashes = _hashes(texts)
    result.image_hashes = _hashes(entity.id for entity in entities if entity.images)
    result.entity_hashes = _hashes(
        entity.id
        for triplet in triplets
        if triplet.relation != IMAGE_OF  # an image-text pair is no edge of a graph
        for entity in (triplet.head, triplet.tail)
    )


def _hashes(names: Iterable[str]) -> bytearray:
    """Packs a 64-bit hash of each name. They are only counted, so the fastest hash will do."""
    return bytearray().join(map(xxh3_64_digest, map(str.encode, names)))
