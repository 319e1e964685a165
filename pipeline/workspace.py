"""The output folder while a build is under way.

A task's receipt is written after its shards, so a rerun keeps the shards that have one.
"""

import re
from dataclasses import dataclass
from typing import get_args

import msgspec
from msgspec import Struct

from pipeline.ledger import Ledger
from pipeline.sources import GRAPH, SOURCES
from schemas import storage
from schemas.manifest import INDEX, MANIFEST, REJECTS, TRAINED_PICTURES, Shard
from schemas.records import Kind


class WrittenShard(Struct):
    shard: Shard
    keys: list[str]
    sizes: list[int]
    crcs: list[int]


class Receipt(Struct):
    """What a task, or a source's plan, did. The manifest is the sum of these."""

    source: str
    fingerprint: str  # of the settings and the input
    ledger: Ledger
    shards: list[WrittenShard] = []
    relations: list[str] = []  # of all records
    by_relation: dict[str, int] = {}  # triplets
    text_hashes: bytes = b""  # 64 bits each, for counting distinct ones across shards
    image_hashes: bytes = b""
    end_hashes: bytes = b""  # of both ends of each graph triplet
    dev: int = 0


def shard_path(source: str, kind: Kind, number: int) -> str:
    folder = f"held_out/{source}" if kind == "held_out" else source
    # Pairs are triplets too, and need a name of their own only in a source that has both.
    is_triplets = kind == "held_out" or (kind == "pairs" and source != GRAPH)
    return f"{folder}/{'triplets' if is_triplets else kind}-{number:05d}.tar"


@dataclass(frozen=True)
class Workspace:
    url: str

    def output(self, name: str) -> str:
        return storage.join(self.url, name)

    def scratch(self, *names: str) -> str:
        return storage.join(self.url, "_unfinished", *names)

    def save_receipt(self, name: str, receipt: Receipt) -> None:
        storage.write_bytes(
            self.scratch("receipts", name), msgspec.msgpack.encode(receipt), durable=False
        )

    def receipt(self, name: str) -> Receipt:
        data = storage.read_bytes(self.scratch("receipts", name))
        return msgspec.msgpack.decode(data, type=Receipt)

    def keep_receipts(self, fingerprints: dict[str, str]) -> None:
        """Forgets all work but that done for these tasks, from this input, and still in place."""
        for name in storage.list_names(self.scratch("receipts")):
            if not self._still_holds(name, fingerprints.get(name)):
                storage.remove(self.scratch("receipts", name))

    def _still_holds(self, name: str, fingerprint: str | None) -> bool:
        if fingerprint is None:
            return False
        try:
            receipt = self.receipt(name)
        except msgspec.DecodeError:
            return False
        return receipt.fingerprint == fingerprint and all(
            storage.size(self.output(written.shard.path)) == written.shard.bytes
            for written in receipt.shards
        )

    def unfinish(self) -> None:
        for name in (MANIFEST, INDEX, REJECTS, TRAINED_PICTURES):
            storage.remove(self.output(name))

    def remove_strays(self, shards: set[str]) -> None:
        """Shards and drafts of earlier builds. Files that we did not name are left alone."""
        ours = re.compile(
            rf"({'|'.join(get_args(Kind))})-\d{{5,}}\.tar|{re.escape(storage.PARTIAL)}.*"
        )
        folders = (f"{top}{name}/" for top in ("", "held_out/") for name in (*SOURCES, GRAPH))
        for folder in ("", *folders):
            for name in storage.list_names(self.output(folder)):
                if ours.fullmatch(name) and folder + name not in shards:
                    storage.remove(self.output(folder + name))
