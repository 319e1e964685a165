"""Runs one task and commits its shards. Running it again, or twice at once, does no harm."""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from itertools import chain
from typing import IO

from isal.isal_zlib import crc32
from msgspec import Struct

from pipeline.tasks import Task, Workshop
from pipeline.workspace import Receipt, Workspace, WrittenShard, shard_path
from schemas import storage
from schemas.hashing import hash_each, permutation
from schemas.manifest import Shard
from schemas.records import TAR_BLOCK, Kind, Triplet, encode_record
from schemas.relations import CAPTION_OF, IMAGE_OF

BUFFER = 1 << 20


class Spooled(Struct, gc=False):
    key: str
    offset: int
    size: int
    crc: int
    triplets: int


def write_task(
    source: str, task: Task, fingerprint: str, shop: Workshop, workspace: Workspace
) -> Receipt:
    receipt = Receipt(source, fingerprint, shop.ledger)
    spooled: dict[Kind, list[Spooled]] = defaultdict(list)
    relations, by_relation, triplets = set[str](), Counter[str](), list[Triplet]()
    # Records wait on disk for their shuffle: a CC3M tar is too large to hold.
    with tempfile.TemporaryFile(buffering=BUFFER) as spool:
        offset = 0
        for record in task.produce(task.work, shop):
            value, kind, count = record.value, record.kind, record.triplet_count
            key = f"{source}-{kind}-{task.number:05d}-{len(spooled[kind]):06d}"
            data = encode_record(key, record)
            spooled[kind].append(Spooled(key, offset, len(data), crc32(data), count))
            offset += spool.write(data)
            if isinstance(value, Triplet):
                triplets.append(value)
                by_relation[value.relation] += count
            else:
                relations.update(value.relations)

        spool.flush()
        for kind, records in spooled.items():
            path = shard_path(source, kind, task.number)
            order = permutation(len(records), shop.settings.seed, path).tolist()
            records = [records[position] for position in order]
            size, sha256 = _commit(spool, records, workspace.output(path))
            count = sum(record.triplets for record in records)
            shard = Shard(path, source, kind, len(records), count, size, sha256)
            keys, sizes = [r.key for r in records], [r.size for r in records]
            receipt.shards.append(WrittenShard(shard, keys, sizes, [r.crc for r in records]))

    if "pairs" in spooled:  # the trainer draws their direction
        relations.add(CAPTION_OF)
    receipt.relations, receipt.by_relation = sorted({*relations, *by_relation}), dict(by_relation)
    _count_entities(triplets, receipt)
    return receipt


def _count_entities(triplets: list[Triplet], receipt: Receipt) -> None:
    ends = [end for triplet in triplets for end in (triplet.head, triplet.tail)]
    linked = [end.id for t in triplets if t.relation != IMAGE_OF for end in (t.head, t.tail)]
    receipt.dev = sum(triplet.split == "dev" for triplet in triplets)
    receipt.end_hashes = hash_each(linked).tobytes()
    receipt.text_hashes = hash_each({text for end in ends for text in end.texts}).tobytes()
    receipt.image_hashes = hash_each({end.id for end in ends if end.images}).tobytes()


def _commit(spool: IO[bytes], records: list[Spooled], url: str) -> tuple[int, str]:
    """Writes the tar, and returns its size and its SHA-256."""
    pieces = (os.pread(spool.fileno(), record.size, record.offset) for record in records)
    digest = hashlib.sha256()
    with storage.committed(url, durable=False) as draft, draft.open("wb", BUFFER) as tar:
        for data in chain(pieces, [bytes(2 * TAR_BLOCK)]):
            digest.update(data)
            tar.write(data)
        return tar.tell(), digest.hexdigest()
