"""Prints single records. It finds them through the index, and reads no others."""

from collections.abc import Iterator, Sequence
from random import Random

import msgspec
import numpy as np
import pyarrow.compute as pc

from schemas import rewrites
from schemas.errors import require
from schemas.io import storage
from schemas.io.outputs import check_replaceable
from schemas.manifest import INDEX, choose_sources
from schemas.records import Record, RecordKind
from schemas.shard_reader import ShardReader


def show_records(
    url: str, key: str | None, count: int, sources: Sequence[str], seed: int, save: str | None
) -> None:
    """Prints the record with `key`, or else a sample. Writes their images to the folder `save`."""
    reader = ShardReader(url)
    sources = choose_sources(sources, reader.manifest.sources)
    require(count > 0, "--sample must be at least 1.")
    records = _read_by_key(reader, key) if key else sample_records(reader, count, seed, sources)
    for key, record in records:
        sizes = {name: len(data) for name, data in record.members.items()}
        row = {"key": key, **msgspec.to_builtins(record.value), "member_bytes": sizes}
        if rewrites.MEMBER in record.members:
            row["rewrites"] = rewrites.rewrites_of(record)
        print(msgspec.json.encode(row).decode())
        if save:
            for name in (name for entity in record.value.entities for name in entity.images):
                _save(storage.join(save, f"{key}.{name}".replace("/", "_")), record.members[name])


def _save(url: str, jpeg: bytes) -> None:
    """Writes an image, but never over a file with other bytes."""
    check_replaceable(url, lambda url: storage.read_bytes(url) == jpeg)
    storage.write_bytes(url, jpeg)


def _read_by_key(reader: ShardReader, key: str) -> Iterator[tuple[str, Record]]:
    keys = reader.table(INDEX).read(["key"])["key"]
    number = pc.index(keys, key).as_py()
    require(number >= 0, f"{reader.url} has no record {key}. Its keys look like {keys[0]}.")
    return reader.read([number])


def sample_records(
    reader: ShardReader,
    count: int,
    seed: int,
    sources: Sequence[str],
    kind: RecordKind | None = None,
) -> Iterator[tuple[str, Record]]:
    """Returns up to `count` random records of these sources with their keys, in stored order."""
    ranges = [numbers for shard, numbers in reader.shards(kind) if shard.source in sources]
    numbers = np.concatenate([np.arange(r.start, r.stop) for r in ranges or [range(0)]])
    positions = Random(seed).sample(range(len(numbers)), min(count, len(numbers)))
    return reader.read(numbers[sorted(positions)])
