"""Commits one task's shards. Doing so again, or twice at once, does no harm."""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import IO

from isal.isal_zlib import crc32
from msgspec import Struct
from xxhash import xxh3_64_digest

from pipeline.output.build_folder import BuildFolder, TaskResult, WrittenShard, shard_path
from schemas.io import storage
from schemas.manifest import Shard
from schemas.records import TAR_BLOCK, Record, RecordKind, RecordValue, Triplet, encode_record
from schemas.relations import CAPTION_OF, IMAGE_OF
from schemas.runtime.hashing import permutation
from schemas.seen_data import fact_hashes
from schemas.texts import may_be_cut

BUFFER, IN_MEMORY = 1 << 20, 160 << 20


class Spooled(Struct, gc=False):
    key: str
    place: bytes | int  # its bytes, or where they are in the spool
    size: int
    crc: int
    triplets: int


class TaskOutput:
    """A task's records, waiting for their shuffle. Those of a large CC3M tar overflow to disk."""

    def __init__(self, receipt: TaskResult, number: int, seed: int) -> None:
        self._receipt, self._number, self._seed = receipt, number, seed
        self._spool = tempfile.TemporaryFile(buffering=BUFFER)  # noqa: SIM115  # commit closes it
        self._spooled: dict[RecordKind, list[Spooled]] = defaultdict(list)

    def take(self, records: Iterable[Record]) -> None:
        """Encodes all of the task's records, and counts them into the receipt."""
        receipt, held = self._receipt, 0
        relations, by_relation, triplets = set[str](), Counter[str](), list[Triplet]()
        training: list[RecordValue] = []
        for record in records:
            value, kind, count = record.value, record.kind, record.triplet_count
            key = f"{receipt.source}-{kind}-{self._number:05d}-{len(self._spooled[kind]):06d}"
            data = encode_record(key, record)
            held += len(data)
            place: bytes | int = data
            if held > IN_MEMORY:
                place = self._spool.tell()
                self._spool.write(data)
            self._spooled[kind].append(Spooled(key, place, len(data), crc32(data), count))
            if isinstance(value, Triplet):
                triplets.append(value)
                by_relation[value.relation] += count
            else:
                relations.update(value.relations)
            if kind in ("triplets", "subgraphs"):
                training.append(value)
        self._spool.flush()
        if "pairs" in self._spooled:  # the trainer draws their direction
            relations.add(CAPTION_OF)
        receipt.relations, receipt.by_relation = sorted({*relations, *by_relation}), {**by_relation}
        receipt.fact_hashes = fact_hashes(training)[0].tobytes()
        _count_entities(triplets, receipt)

    def commit(self, build_folder: BuildFolder) -> TaskResult:
        source = self._receipt.source
        with self._spool as spool:
            for kind, records in self._spooled.items():
                path = shard_path(source, kind, self._number)
                records = [
                    records[at] for at in permutation(len(records), self._seed, path).tolist()
                ]
                size, sha256 = _write_tar(spool, records, build_folder.output(path))
                count = sum(record.triplets for record in records)
                shard = Shard(path, source, kind, len(records), count, size, sha256)
                keys, sizes = [r.key for r in records], [r.size for r in records]
                self._receipt.shards.append(
                    WrittenShard(shard, keys, sizes, [r.crc for r in records])
                )
        return self._receipt


def _count_entities(triplets: list[Triplet], receipt: TaskResult) -> None:
    ends = [end for triplet in triplets for end in (triplet.head, triplet.tail)]
    linked = [end.id for t in triplets if t.relation != IMAGE_OF for end in (t.head, t.tail)]
    receipt.dev = sum(triplet.split == "dev" for triplet in triplets)
    receipt.end_hashes = _hashes(linked)
    texts = {text for end in ends for text in end.texts}
    receipt.text_hashes, receipt.long_texts = _hashes(texts), sorted(filter(may_be_cut, texts))
    receipt.image_hashes = _hashes(end.id for end in ends if end.images)


def _hashes(names: Iterable[str]) -> bytes:
    """They are only counted, so any hash will do, and this one is much faster than BLAKE2."""
    return b"".join(map(xxh3_64_digest, map(str.encode, names)))


def _write_tar(spool: IO[bytes], records: list[Spooled], url: str) -> tuple[int, str]:
    """Returns its size and its SHA-256."""
    pieces = (
        r.place if isinstance(r.place, bytes) else os.pread(spool.fileno(), r.size, r.place)
        for r in records
    )
    digest = hashlib.sha256()
    with storage.atomic_write(url, durable=False) as draft, draft.open("wb", BUFFER) as tar:
        for data in chain(pieces, [bytes(2 * TAR_BLOCK)]):
            digest.update(data)
            tar.write(data)
        return tar.tell(), digest.hexdigest()
