"""Random access to a finished build, through its index. The trainer and `verify` both use it."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from schemas.errors import UserError, is_user_error, require
from schemas.io import storage
from schemas.manifest import INDEX, TRAINED_FACTS, TRAINED_IMAGES, Shard, read_manifest
from schemas.records import Record, RecordKind, decode_record
from schemas.seen_data import SeenData


class ShardReader:
    """Records are numbered as the rows of the index."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.manifest = read_manifest(url)
        columns = ["offset", "size", "crc32"]
        index = self.table(INDEX).read(columns)
        self._offsets, self._sizes, self._crcs = (index[name].to_numpy() for name in columns)
        self._starts = np.cumsum([0, *(shard.records for shard in self.manifest.shards)])
        require(
            self._starts[-1] == len(index),
            f"{url}: the manifest counts {self._starts[-1]} records and the index {len(index)}.",
        )

    def table(self, name: str) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.table_bytes(name)))

    def table_bytes(self, name: str) -> bytes:
        url = storage.join(self.url, name)
        require(storage.exists(url), f"{url} is missing.")
        data = storage.read_bytes(url)
        require(
            hashlib.sha256(data).hexdigest() == self.manifest.tables[name],
            f"{url} is damaged: its checksum differs from the manifest's.",
        )
        return data

    def seen(self) -> SeenData:
        """What a model that trains on this build has seen."""
        names = (name for name in (TRAINED_IMAGES, TRAINED_FACTS) if name in self.manifest.tables)
        return SeenData.decode(*map(self.table_bytes, names))

    def shards(self, kind: RecordKind | None = None) -> Iterator[tuple[Shard, range]]:
        """Each shard with the numbers of its records."""
        for shard, start in zip(self.manifest.shards, self._starts.tolist(), strict=False):
            if kind in (None, shard.kind):
                yield shard, range(start, start + shard.records)

    def check_size(self, shard: Shard) -> None:
        url = storage.join(self.url, shard.path)
        size = storage.size(url)
        require(size is not None, f"{url} is missing.")
        require(
            size == shard.bytes,
            f"{url} is cut short or changed: it has {size:,} bytes, not {shard.bytes:,}.",
        )

    def check_sizes(self, rank: int = 0, ranks: int = 1) -> None:
        """Finds a missing or cut shard now, instead of hours into a run."""
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.check_size, self.manifest.shards[rank::ranks]))

    def read(self, numbers: Iterable[int]) -> Iterator[tuple[str, Record]]:
        """Keys and records, in the order asked for. Neighbours share one range read."""
        rows = np.fromiter(numbers, np.int64)
        shards = np.searchsorted(self._starts, rows, side="right") - 1
        places = zip(shards.tolist(), (rows - np.arange(len(rows))).tolist(), rows, strict=True)
        for (shard, _), run in groupby(places, key=lambda place: place[:2]):
            yield from self._read_run(self.manifest.shards[shard], [place[2] for place in run])

    def _read_run(self, shard: Shard, rows: list[int]) -> Iterator[tuple[str, Record]]:
        url = storage.join(self.url, shard.path)
        offsets, sizes = self._offsets[rows].tolist(), self._sizes[rows].tolist()
        try:
            data = storage.read_bytes(url, offsets[0], offsets[-1] + sizes[-1])
        except Exception as error:
            if not is_user_error(error):
                raise
            self.check_size(shard)
            raise UserError(f"{url} could not be read: {error}") from error
        for offset, size, crc in zip(offsets, sizes, self._crcs[rows].tolist(), strict=True):
            stored = data[offset - offsets[0] : offset - offsets[0] + size]
            if crc32(stored) != crc:
                self.check_size(shard)
                raise UserError(f"{url} is damaged: the record at byte {offset:,} fails its CRC.")
            yield decode_record(stored, shard.kind)
