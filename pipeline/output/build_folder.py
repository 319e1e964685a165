"""The output folder while a build is under way.

Three rules make a build safe to stop, to resume and to run beside other files:

- A task's result is saved after its shards, so a rerun keeps the shards that have one.
- A build claims the names that it will write before it writes any, and replaces or deletes only
  claimed files.
- A build that replaces a finished one is staged apart, and moves into place once it is complete.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import msgspec

from pipeline.output.task_result import TaskResult
from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.locks import writer_lock
from schemas.io.outputs import check_replaceable, foreign_file_error
from schemas.manifest import MANIFEST, TABLES, Manifest, Shard, read_manifest
from schemas.records import RecordKind
from schemas.versioned import write_json

# What the scratch folder, _unfinished/, holds.
CLAIMS = "knowledge-clip-claims.json"  # a `Claims`
TASK_LIST = "agenda.json"  # each task's name and expected bytes, for the progress bar
RESULTS = "receipts"  # a folder with a `TaskResult` for each plan and each finished task
STAGED = "staged"  # a folder with the new build, if it replaces a finished one
ERROR = "error.txt"  # the message of a worker's `UserError`
DONE = "done"  # an empty file, written when the build is in place


class Claims(msgspec.Struct):
    """Who may write in the output folder, and which files."""

    writer: str  # the latest launch: a job that an earlier launch left running must stop
    paths: list[str]  # relative to the output folder


def shard_path(source: str, kind: RecordKind, number: int) -> str:
    """Returns a shard's path within the output folder, such as "coco/triplets-00007.tar"."""
    if kind == "held_out":
        return f"held_out/{source}/triplets-{number:05d}.tar"
    # Image-text pairs are triplets too, and go by that name in the two sources that have no others.
    stem = "triplets" if kind == "pairs" and source in ("coco", "cc3m") else kind
    return f"{source}/{stem}-{number:05d}.tar"


@dataclass(frozen=True)
class BuildFolder:
    """A build's output folder. Give a job the value that `open` yields, and run it in the block."""

    url: str
    is_staged: bool = False  # whether a finished build is here, which the new one will replace
    writer: str = ""  # a random id of the launch that opened the folder

    @contextmanager
    def open(self, overwrite: bool = False) -> Iterator["BuildFolder"]:
        """Locks the folder, and yields it ready for one job, which must end inside the block.

        An unfinished build in the folder is resumed, and a finished one needs `overwrite`. At the
        end the scratch folder is removed, unless the job failed or left something to resume.
        """
        with writer_lock(self.url):
            if storage.exists(self.scratch(STAGED, MANIFEST)):  # killed while moving into place
                self._move_into_place()
            opened = replace(self.inspect(overwrite), writer=uuid.uuid4().hex)
            write_json(self.scratch(CLAIMS), Claims(opened.writer, self.claimed_paths()))
            for name in (ERROR, TASK_LIST, DONE):
                storage.remove_file(self.scratch(name))
            yield opened
            if storage.exists(self.scratch(DONE)) or not self.claimed_paths():
                self.remove_scratch()

    def inspect(self, overwrite: bool) -> "BuildFolder":
        """Checks, without writing, that a build may go here. Returns it with `is_staged` set."""
        names = [
            name for name in storage.list_names(self.scratch()) if storage.DRAFT_PREFIX not in name
        ]
        if names and CLAIMS not in names:
            raise foreign_file_error(self.scratch())
        if not storage.exists(self._url_of(MANIFEST)):
            return replace(self, is_staged=False)
        finished = read_manifest(self.url)
        require(
            overwrite,
            f"{self.url} holds a finished build. Pass --overwrite to replace it, "
            "or choose another --output.",
        )
        for shard in finished.shards:
            if storage.size(self._url_of(shard.path)) not in (None, shard.bytes):
                check_replaceable(self._url_of(shard.path), partial(_starts_like, shard))
        for name, sha256 in finished.tables.items():
            url = self._url_of(name)
            if storage.exists(url) and storage.sha256(url) != sha256:
                raise foreign_file_error(url)
        return replace(self, is_staged=True)

    def destination(self, path: str) -> str:
        """Returns the URL at which to write a file of the build."""
        return self.scratch(STAGED, path) if self.is_staged else self._url_of(path)

    def scratch(self, *names: str) -> str:
        """Returns a URL in the scratch folder, which lasts until the build is finished."""
        return storage.join(self.url, "_unfinished", *names)

    def _url_of(self, path: str) -> str:
        return storage.join(self.url, path)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Saves a `UserError`'s message for the launcher, since runners bury it in their own."""
        try:
            yield
        except UserError as error:
            with suppress(UserError):  # the disk may be full
                storage.write_bytes(self.scratch(ERROR), str(error).encode())
            raise

    def save_result(self, name: str, result: TaskResult) -> None:
        data = msgspec.msgpack.encode(result)
        storage.write_bytes(self.scratch(RESULTS, name), data, durable=False)

    def load_result(self, name: str) -> TaskResult:
        data = storage.read_bytes(self.scratch(RESULTS, name))
        return msgspec.msgpack.decode(data, type=TaskResult)

    def discard_stale_results(self, fingerprints: Mapping[str, str]) -> None:
        """Removes each saved result, unless it has the given fingerprint and all of its shards."""
        for name in storage.list_names(self.scratch(RESULTS)):
            if name not in fingerprints or not self._is_reusable(name, fingerprints[name]):
                storage.remove(self.scratch(RESULTS, name))

    def _is_reusable(self, name: str, fingerprint: str) -> bool:
        try:
            result = self.load_result(name)
        except msgspec.DecodeError:
            return False
        return result.fingerprint == fingerprint and all(
            storage.size(self.destination(shard.path)) == shard.bytes for shard in result.shards
        )

    def _claims(self) -> Claims:
        if not storage.exists(self.scratch(CLAIMS)):
            return Claims(self.writer, [])
        return msgspec.json.decode(storage.read_bytes(self.scratch(CLAIMS)), type=Claims)

    def claimed_paths(self) -> list[str]:
        return self._claims().paths

    def check_writer(self) -> None:
        """Stops a job whose launcher has gone, once another build has opened the folder."""
        require(self._claims().writer == self.writer, f"a later build has taken over {self.url}.")

    def claim(self, tasks: Iterable[tuple[str, int]]) -> None:
        """Claims the tables, and every shard that each (source, task number) could write.

        Fails if a file of such a name is there already, and no earlier build or attempt wrote it.
        """
        self.check_writer()
        ours = set(self.claimed_paths())
        if self.is_staged:
            ours |= {MANIFEST, *_files_of(read_manifest(self.url))}
        kinds = get_args(RecordKind)
        shards = {shard_path(source, kind, number) for source, number in tasks for kind in kinds}
        wanted = {MANIFEST, *TABLES, *shards}
        if foreign := self._existing(wanted - ours):
            raise foreign_file_error(self._url_of(min(foreign)))
        write_json(self.scratch(CLAIMS), Claims(self.writer, sorted((ours | wanted) - {MANIFEST})))

    def _existing(self, paths: set[str]) -> set[str]:
        """Returns those of the paths that exist, from one listing of each folder."""
        return paths & {
            folder + name
            for folder in _folders_of(paths)
            for name in storage.list_names(self._url_of(folder))
        }

    def publish(self, manifest: Manifest) -> None:
        """Finishes the build by writing its manifest. All of its other files must be written."""
        self.check_writer()
        if not self.is_staged:
            self._remove_leftovers(manifest)
        write_json(self.destination(MANIFEST), manifest)
        if self.is_staged:
            self._move_into_place()
        storage.write_bytes(self.scratch(DONE), b"")

    def _move_into_place(self) -> None:
        """Replaces the old build with the staged one. After a kill, calling it again completes it.

        The folder has no manifest meanwhile, so that no reader sees a mix of the two builds.
        """
        manifest = read_manifest(self.scratch(STAGED))
        storage.remove_file(self._url_of(MANIFEST))
        self._remove_leftovers(manifest)
        for path in (*_files_of(manifest), MANIFEST):
            if storage.exists(self.scratch(STAGED, path)):
                storage.move(self.scratch(STAGED, path), self._url_of(path))

    def _remove_leftovers(self, manifest: Manifest) -> None:
        """Removes the shards and partial files of earlier builds and attempts."""
        claimed = set(self.claimed_paths())
        for path in self._existing(claimed - set(_files_of(manifest))):
            storage.remove_file(self._url_of(path))
        for folder in sorted(_folders_of(claimed), reverse=True):
            storage.remove_drafts(self._url_of(folder))
            if folder:
                storage.remove_if_empty(self._url_of(folder))

    def remove_scratch(self) -> None:
        """Removes the scratch files by name, and the claims last, since they mark it as ours."""
        for name in (RESULTS, "inputs", STAGED):
            storage.remove(self.scratch(name))
        storage.remove_drafts(self.scratch())
        for name in (ERROR, TASK_LIST, DONE, CLAIMS):
            storage.remove_file(self.scratch(name))
        storage.remove_if_empty(self.scratch())


def _starts_like(shard: Shard, url: str) -> bool:
    """Returns whether the file starts with one of the shard's keys, as a truncated shard does."""
    key_prefix = f"{shard.source}-{shard.kind}-".encode()
    return storage.read_bytes(url, 0, len(key_prefix)) == key_prefix


def _files_of(manifest: Manifest) -> list[str]:
    return [*(shard.path for shard in manifest.shards), *manifest.tables]


def _folders_of(paths: Iterable[str]) -> set[str]:
    """Returns the folder of each path, with its final slash, or "" for a file at the top."""
    return {path[: path.rfind("/") + 1] for path in paths}
