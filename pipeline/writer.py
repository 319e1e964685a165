"""Runs one task and commits its shards. Running it again, or twice at once, does no harm."""

import hashlib
import tempfile
import zlib
from collections import Counter, defaultdict
from typing import IO, NamedTuple

from pipeline.tasks import Task, Workshop
from pipeline.workspace import Receipt, Workspace, WrittenShard, shard_path
from schemas import storage
from schemas.hashing import hash_each, permutation
from schemas.manifest import Shard
from schemas.records import TAR_BLOCK, Kind, Triplet, encode_record
from schemas.relations import CAPTION_OF


class Spooled(NamedTuple):
    key: str
    offset: int
    size: int
    triplets: int


def write_task(
    source: str, task: Task, fingerprint: str, shop: Workshop, workspace: Workspace
) -> Receipt:
    receipt = Receipt(source, fingerprint, shop.ledger)
    spooled: dict[Kind, list[Spooled]] = defaultdict(list)
    relations, texts, images = (set[str]() for _ in range(3))
    by_relation, ends = Counter[str](), list[str]()
    # Records wait on disk for their shuffle: a CC3M tar is too large to hold.
    with tempfile.TemporaryFile() as spool:
        for record in task.produce(task.work, shop):
            value, kind = record.value, record.kind
            key = f"{source}-{kind}-{task.number:05d}-{len(spooled[kind]):06d}"
            data = encode_record(key, record)
            spooled[kind].append(Spooled(key, spool.tell(), len(data), record.triplet_count))
            spool.write(data)

            relations.update(value.relations)
            if isinstance(value, Triplet):
                receipt.dev += value.split == "dev"
                by_relation[value.relation] += record.triplet_count
                ends += (value.head.id, value.tail.id) * (kind != "pairs")
                texts.update(value.head.texts, value.tail.texts)
                images.update(entity.id for entity in value.entities if entity.images)

        for kind, records in spooled.items():
            path = shard_path(source, kind, task.number)
            order = permutation(len(records), shop.settings.seed, path).tolist()
            records = [records[position] for position in order]
            crcs, size, sha256 = _commit(spool, records, workspace.output(path))
            triplets = sum(record.triplets for record in records)
            shard = Shard(path, source, kind, len(records), triplets, size, sha256)
            keys, sizes = [r.key for r in records], [r.size for r in records]
            receipt.shards.append(WrittenShard(shard, keys, sizes, crcs))

    if "pairs" in spooled:  # the trainer draws their direction
        relations.add(CAPTION_OF)
    receipt.relations = sorted(relations)
    receipt.by_relation = dict(by_relation)
    receipt.end_hashes = hash_each(ends).tobytes()
    receipt.text_hashes = hash_each(texts).tobytes()
    receipt.image_hashes = hash_each(images).tobytes()
    return receipt


def _commit(spool: IO[bytes], records: list[Spooled], url: str) -> tuple[list[int], int, str]:
    """Writes the tar. Returns its records' CRCs, its size and its SHA-256."""
    crcs, digest, end_mark = [], hashlib.sha256(), bytes(2 * TAR_BLOCK)
    with storage.committed(url, durable=False) as draft, draft.open("wb") as tar:
        for record in records:
            spool.seek(record.offset)
            data = spool.read(record.size)
            crcs.append(zlib.crc32(data))
            digest.update(data)
            tar.write(data)
        digest.update(end_mark)
        tar.write(end_mark)
        return crcs, tar.tell(), digest.hexdigest()
