"""Random access to the records of a finished build, for the trainer and for `kclip-shards`."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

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
    """Reads the build in the folder at `url`, and checks what it reads against its checksums.

    A record is addressed by its *number*, which is its row in the index. The index gives its byte
    range in a shard, so no tar is ever scanned.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.manifest = read_manifest(url)
        columns = ["offset", "size", "crc32"]
        index = self.table(INDEX).read(columns)
        self._offsets, self._sizes, self._crcs = (index[name].to_numpy() for name in columns)
        # The number of each shard's first record, and then the number of all records.
        self._starts = np.cumsum([0, *(shard.records for shard in self.manifest.shards)])
        require(
            self._starts[-1] == len(index),
            f"{url}: the manifest counts {self._starts[-1]} records and the index {len(index)}.",
        )

    def table(self, name: str) -> pq.ParquetFile:
        """Opens one of the tables that the manifest lists."""
        return pq.ParquetFile(pa.BufferReader(self.table_bytes(name)))

    def table_bytes(self, name: str) -> bytes:
        """Returns the file of one of the tables, after checking its SHA-256."""
        url = storage.join(self.url, name)
        require(storage.exists(url), f"{url} is missing.")
        data = storage.read_bytes(url)
        require(
            hashlib.sha256(data).hexdigest() == self.manifest.tables[name],
            f"{url} is damaged: its checksum differs from the manifest's.",
        )
        return data

    def seen(self) -> SeenData:
        """Returns the images and facts that a model sees if it trains on this build."""
        names = (name for name in (TRAINED_IMAGES, TRAINED_FACTS) if name in self.manifest.tables)
        return SeenData.decode(*map(self.table_bytes, names))

    def shards(self, kind: RecordKind | None = None) -> Iterator[tuple[Shard, range]]:
        """Yields each shard, or each of one kind, with the numbers of its records."""
        for shard, start in zip(self.manifest.shards, self._starts[:-1].tolist(), strict=True):
            if kind is None or shard.kind == kind:
                yield shard, range(start, start + shard.records)

    def check_size(self, shard: Shard) -> None:
        """Raises UserError if the shard is missing, or its size is not that in the manifest."""
        url = storage.join(self.url, shard.path)
        size = storage.size(url)
        require(size is not None, f"{url} is missing.")
        require(
            size == shard.bytes,
            f"{url} is cut short or changed: it has {size:,} bytes, not {shard.bytes:,}.",
        )

    def check_sizes(self, rank: int = 0, world_size: int = 1) -> None:
        """Checks this rank's share of the shards, so that a run fails at once and not hours in."""
        with ThreadPoolExecutor(max_workers=16) as pool:
            list(pool.map(self.check_size, self.manifest.shards[rank::world_size]))

    def read(self, numbers: Iterable[int]) -> Iterator[tuple[str, Record]]:
        """Yields the key and the record for each number, in the order given.

        A run of consecutive numbers within one shard costs only one range request.
        """
        rows = np.fromiter(numbers, np.int64)
        shards = np.searchsorted(self._starts, rows, side="right") - 1
        starts_a_run = (np.diff(shards, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 1)
        for start, end in pairwise([*np.flatnonzero(starts_a_run).tolist(), len(rows)]):
            yield from self._read_run(self.manifest.shards[shards[start]], rows[start:end])

    def _read_run(self, shard: Shard, rows: np.ndarray) -> Iterator[tuple[str, Record]]:
        """Reads consecutive records of one shard.

        After any failure it checks the shard's size first, since that gives the clearer message.
        """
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
            record_bytes = data[offset - offsets[0] : offset - offsets[0] + size]
            if crc32(record_bytes) != crc:
                self.check_size(shard)
                raise UserError(f"{url} is damaged: the record at byte {offset:,} fails its CRC.")
            yield decode_record(record_bytes, shard.kind)
