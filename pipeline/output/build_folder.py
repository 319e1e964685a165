"""The output folder while a build is under way.

A task's receipt is written after its shards, so a rerun keeps the shards that have one. A build
lists the names that it will write before it writes any, and only ever replaces or deletes those.
One that replaces a finished build is staged apart, and moves into place once it is whole.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import msgspec
from msgspec import Struct

from pipeline.output.source_stats import SourceStats
from pipeline.sources import GRAPH
from schemas.errors import require
from schemas.io import storage
from schemas.io.outputs import check_replaceable, not_ours
from schemas.manifest import MANIFEST, TABLES, Manifest, Shard, read_manifest
from schemas.records import RecordKind
from schemas.versioned import write_json

# In the scratch folder.
CLAIMS, ERROR, TASK_LIST, DONE = "knowledge-clip-claims.json", "error.txt", "agenda.json", "done"
STAGED = "staged"


class Claims(Struct):
    writer: str  # the latest launch. A job that an earlier launch left running must stop
    paths: list[str]  # within the output


class WrittenShard(Struct):
    shard: Shard
    keys: list[str]
    sizes: list[int]
    crcs: list[int]


class TaskResult(Struct):
    """What a task, or a source's plan, did. The manifest is the sum of these."""

    source: str
    fingerprint: str  # of the settings and the input
    stats: SourceStats
    account: list[str] = []  # of a plan: how its input was understood
    shards: list[WrittenShard] = []
    relations: list[str] = []  # of all records
    by_relation: dict[str, int] = {}  # triplets
    text_hashes: bytes = b""  # 64 bits each, for counting distinct ones across shards
    image_hashes: bytes = b""
    end_hashes: bytes = b""  # of both ends of each graph triplet
    fact_hashes: bytes = b""  # of the facts that train
    long_texts: list[str] = []
    dev: int = 0


def shard_path(source: str, kind: RecordKind, number: int) -> str:
    folder = f"held_out/{source}" if kind == "held_out" else source
    # Pairs are triplets too, and need a name of their own only in a source that has both.
    is_triplets = kind == "held_out" or (kind == "pairs" and source != GRAPH)
    return f"{folder}/{'triplets' if is_triplets else kind}-{number:05d}.tar"


@dataclass(frozen=True)
class BuildFolder:
    url: str
    is_staged: bool = False
    writer: str = ""

    def output(self, name: str) -> str:
        return self.scratch(STAGED, name) if self.is_staged else storage.join(self.url, name)

    def scratch(self, *names: str) -> str:
        return storage.join(self.url, "_unfinished", *names)

    def save_receipt(self, name: str, receipt: TaskResult) -> None:
        storage.write_bytes(
            self.scratch("receipts", name), msgspec.msgpack.encode(receipt), durable=False
        )

    def receipt(self, name: str) -> TaskResult:
        data = storage.read_bytes(self.scratch("receipts", name))
        return msgspec.msgpack.decode(data, type=TaskResult)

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

    def inspect(self, overwrite: bool) -> "BuildFolder":
        """Checks, without writing, that a build may go here. Returns the workspace for it."""
        names = [name for name in storage.list_names(self.scratch()) if storage.PARTIAL not in name]
        if names and CLAIMS not in names:
            raise not_ours(self.scratch())
        if not storage.exists(storage.join(self.url, MANIFEST)):
            return replace(self, is_staged=False)
        finished = read_manifest(self.url)
        require(
            overwrite,
            f"{self.url} holds a finished build. Pass --overwrite to replace it, "
            "or choose another --output.",
        )
        for shard in finished.shards:
            if storage.size(url := storage.join(self.url, shard.path)) not in (None, shard.bytes):
                check_replaceable(url, partial(_starts_as, shard))
        for name, sha256 in finished.tables.items():
            if (
                storage.exists(url := storage.join(self.url, name))
                and storage.sha256(url) != sha256
            ):
                raise not_ours(url)
        return replace(self, is_staged=True)

    def open(self, overwrite: bool) -> "BuildFolder":
        """Makes this launch the folder's writer. The caller holds the lock."""
        if storage.exists(self.scratch(STAGED, MANIFEST)):  # killed while moving into place
            self._move_into_place()
        opened = replace(self.inspect(overwrite), writer=uuid.uuid4().hex)
        write_json(self.scratch(CLAIMS), Claims(opened.writer, self.claimed()))
        for name in (ERROR, TASK_LIST, DONE):
            storage.remove_file(self.scratch(name))
        return opened

    def _claims(self) -> Claims:
        if not storage.exists(self.scratch(CLAIMS)):
            return Claims(self.writer, [])
        return msgspec.json.decode(storage.read_bytes(self.scratch(CLAIMS)), type=Claims)

    def claimed(self) -> list[str]:
        return self._claims().paths

    def check_writer(self) -> None:
        require(self._claims().writer == self.writer, f"a later build has taken over {self.url}.")

    def claim(self, tasks: Iterable[tuple[str, int]]) -> None:
        """Claims the tables, and the shards of each (source, task number), if none is another's."""
        self.check_writer()
        ours = set(self.claimed())
        if self.is_staged:
            ours |= {MANIFEST, *_files_of(read_manifest(self.url))}
        wanted = {
            shard_path(s, kind, number) for s, number in tasks for kind in get_args(RecordKind)
        }
        wanted |= set(TABLES)
        if foreign := self._present((wanted - ours) | ({MANIFEST} - ours)):
            raise not_ours(storage.join(self.url, min(foreign)))
        write_json(self.scratch(CLAIMS), Claims(self.writer, sorted((ours | wanted) - {MANIFEST})))

    def _present(self, paths: set[str]) -> set[str]:
        """Those of the paths that exist, from one listing of each folder."""
        return paths & {
            folder + name
            for folder in _folders_of(paths)
            for name in storage.list_names(storage.join(self.url, folder))
        }

    def publish(self, manifest: Manifest) -> None:
        """Finishes the build, whose other files are all written."""
        self.check_writer()
        if not self.is_staged:
            self._remove_leftovers(manifest)
        write_json(self.output(MANIFEST), manifest)
        if self.is_staged:
            self._move_into_place()
        storage.write_bytes(self.scratch(DONE), b"")

    def _move_into_place(self) -> None:
        """With no manifest meanwhile, so that no reader sees a mix. It can be repeated."""
        manifest = read_manifest(self.scratch(STAGED))
        storage.remove_file(storage.join(self.url, MANIFEST))
        self._remove_leftovers(manifest)
        for path in (*_files_of(manifest), MANIFEST):
            if storage.exists(self.scratch(STAGED, path)):
                storage.move(self.scratch(STAGED, path), storage.join(self.url, path))

    def _remove_leftovers(self, manifest: Manifest) -> None:
        """Shards and drafts of earlier builds and attempts."""
        claimed = set(self.claimed())
        for path in self._present(claimed - set(_files_of(manifest))):
            storage.remove_file(storage.join(self.url, path))
        for folder in sorted(_folders_of(claimed), reverse=True):
            storage.remove_drafts(storage.join(self.url, folder))
            if folder:
                storage.remove_if_empty(storage.join(self.url, folder))

    def remove_scratch(self) -> None:
        for name in ("receipts", "inputs", STAGED):
            storage.remove(self.scratch(name))
        storage.remove_drafts(self.scratch())
        for name in (ERROR, TASK_LIST, DONE, CLAIMS):
            storage.remove_file(self.scratch(name))
        storage.remove_if_empty(self.scratch())


def _starts_as(shard: Shard, url: str) -> bool:
    """A shard that was cut short still starts with one of its keys."""
    key = f"{shard.source}-{shard.kind}-".encode()
    return storage.read_bytes(url, 0, len(key)) == key


def _files_of(manifest: Manifest) -> list[str]:
    return [*(shard.path for shard in manifest.shards), *manifest.tables]


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {path[: path.rfind("/") + 1] for path in paths}
