"""Lists an input folder, and finds a data set's files in it by their documented names."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.archives import TAR_SUFFIX, tar_members, zip_members
from schemas.io.files import File, is_macos_metadata, printable
from schemas.runtime.hashing import stable_hash

# In these formats all images of one shape have one size, so equal sizes do not suggest a copy.
_UNCOMPRESSED_SUFFIXES = (".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm")


class Folder:
    """Every file below a folder, including the members of its zips. `url` may also be one file.

    Compressed tars are decompressed to files whose names start with `scratch_url`. Give one if
    other machines must read their members.

    Attributes:
        name: The last part of `url`. The name of every file starts with it.
        files: The loose files and the members of zips. For those of tars, see `members_of_tars`.
        hidden: The files whose own name or whose folder's starts with a dot. `files` lacks them.
        broken_links: Those of `files` that cannot be read.
        fingerprint: A hash that changes whenever a file is added, removed or changed.
        input_report: Lines that tell the user which files are read and which are not. They are
            the keys of a dict, which keeps them in order and each once.
    """

    def __init__(self, url: str, scratch_url: str | None = None) -> None:
        fs, path = storage.locate(url)
        self.url = url
        self.name = printable(path.rpartition("/")[2])
        self.input_report: dict[str, None] = {}
        self.hidden: list[File] = []
        self._scratch_url = scratch_url
        self._members_by_tar: dict[File, list[File]] = {}

        is_local = storage.is_local(url)
        listing = (
            _walk_disk(path)
            if is_local and os.path.isdir(path)
            else fs.find(path, detail=True).values()
        )
        loose = []
        digest = hashlib.sha256()
        for info in sorted(listing, key=lambda info: info["name"]):
            name = self.name + printable(info["name"].removeprefix(path))
            file_url = info["name"] if is_local else fs.unstrip_protocol(info["name"])
            if not is_macos_metadata(name):
                loose.append(File(name, "" if info.get("broken") else file_url, info["size"]))
                digest.update(f"{name}{version_of(info)}".encode())
        self.fingerprint = digest.hexdigest()
        self.files = self._set_aside_hidden(loose)
        self.broken_links = [file for file in self.files if not file.url]
        for archive in self.matching(r".*\.zip"):
            self.files += self._set_aside_hidden(list(zip_members(archive)))

    def _set_aside_hidden(self, files: list[File]) -> list[File]:
        """Adds the hidden files to `self.hidden`, and returns the others."""
        self.hidden += [file for file in files if "/." in file.name]
        return [file for file in files if "/." not in file.name]

    @property
    def only_file(self) -> File | None:
        """The file at `url`, or None if that is a folder or a zip."""
        return self.files[0] if [file.name for file in self.files] == [self.name] else None

    def members_of_tars(self, wanted: Callable[[File], object] = bool) -> list[File]:
        """Returns the members of the tars for which `wanted` is true, by default of all.

        Listing a tar is slow, so each is listed only on demand, and only once.
        """
        members = []
        for tar in filter(wanted, self.matching(".*" + TAR_SUFFIX)):
            if tar not in self._members_by_tar:
                scratch_url = (
                    f"{self._scratch_url}-{stable_hash(self.url, tar.name)}"
                    if self._scratch_url
                    else None
                )
                self._members_by_tar[tar] = self._set_aside_hidden(tar_members(tar, scratch_url))
            members += self._members_by_tar[tar]
        return members

    def matching(self, pattern: str) -> list[File]:
        """Returns the files whose base name matches, in any letter case, sorted by `precedence`."""
        matches = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
        return sorted((file for file in self.files if matches(file.basename)), key=precedence)

    def find(self, *patterns: str) -> File | None:
        """Chooses among the files of the first pattern that matches any, or returns None."""
        choices = (self.choose(self.matching(pattern)) for pattern in patterns)
        return next(filter(None, choices), None)

    def require_file(self, description: str, *patterns: str) -> File:
        """Returns what `find` does, or raises UserError with the description of what is missing."""
        if file := self.find(*patterns):
            return file
        raise UserError(f"{self.url} holds no {description}.")

    def choose(self, candidates: Iterable[File], advice: str = "") -> File | None:
        """Returns the candidate that is nearest to the top, and notes that the others are not read.

        Two that are equally near must have the same bytes, unless one is the other's gzip. If they
        differ, it raises a UserError that ends with `advice`.
        """
        if not (files := sorted(candidates, key=precedence)):
            return None
        chosen, *others = files
        self.note(f"Reading {chosen.name}")
        for other in others:
            is_tie = depth(other) == depth(chosen) and other.name != f"{chosen.name}.gz"
            require(
                not is_tie or (other.size == chosen.size and other.read() == chosen.read()),
                f"{chosen.name} and {other.name} differ, and either could be the file to read. "
                + (advice or f"Keep one in {self.url}, or give a folder that holds just one."),
            )
            self.note(f"Not reading {other.name}: {chosen.name} is read in its place")
        return chosen

    def note_unread(self, pattern: str, used: Iterable[File | None]) -> None:
        """Notes the files that match the pattern, but are not among those `used`."""
        locations = {(file.url, file.start) for file in used if file}
        if names := [f.name for f in self.matching(pattern) if (f.url, f.start) not in locations]:
            more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
            self.note(f"Not reading {', '.join(names[:5])}{more}")

    def note(self, line: str) -> None:
        """Adds a line to `input_report`, unless it is there already."""
        self.input_report[line] = None


def depth(file: File) -> int:
    """Returns how deep the file lies: 1 at the top of the input folder. An archive adds nothing."""
    return file.name_beside_archive.count("/")


def precedence(file: File) -> tuple[int, bool, str]:
    """A sort key: the nearest to the top comes first, then loose before packed, then by name."""
    return depth(file), file.in_archive, file.name


def split_off_copies(files: Iterable[File]) -> tuple[list[File], list[File]]:
    """Returns the files to read, and the copies: members of archives that also lie unpacked."""
    kept, copies = [], []
    kept_by_name_and_size: dict[tuple[str, int], File] = {}
    for file in sorted(files, key=lambda file: file.in_archive):  # loose files first
        if file.in_archive and _is_copy(file, kept_by_name_and_size):
            copies.append(file)
        else:
            kept.append(file)
            kept_by_name_and_size[file.unpacked_name, file.size] = file
    return kept, copies


def _is_copy(member: File, files: dict[tuple[str, int], File]) -> bool:
    """Returns whether one of `files` has this size, and a name that unpacking would give it."""
    unpacked = files.get((member.unpacked_name, member.size)) or files.get(
        (member.name_beside_archive, member.size)
    )
    return unpacked is not None and (
        not member.name.lower().endswith(_UNCOMPRESSED_SUFFIXES) or unpacked.read() == member.read()
    )


def version_of(info: dict[str, Any]) -> list[str]:
    """Returns the fields of fsspec's `info` that show a change to a file on a disk, S3 or GCS."""
    return [str(info.get(field)) for field in ("size", "mtime", "ETag", "generation")]


def _walk_disk(path: str, ancestors: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Yields an `info` like fsspec's for each file below a local folder.

    It follows links, since large data sets are often linked into place, but not into a folder that
    it is already within. `ancestors` are the real paths of those. A link to nothing, a folder that
    may not be read and a pipe are marked as "broken".
    """
    real_path = os.path.realpath(path).rstrip("/") + "/"
    if any(ancestor.startswith(real_path) for ancestor in ancestors):
        return
    if not os.access(path, os.R_OK | os.X_OK):
        yield {"name": path, "size": 0, "broken": True}
        return
    for entry in list(os.scandir(path)):
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield {"name": entry.path, "size": 0, "broken": True}
        elif entry.is_dir():
            yield from _walk_disk(entry.path, (*ancestors, real_path))
        else:
            yield {
                "name": entry.path,
                "size": entry.stat().st_size,  # the entry caches its `stat`
                "mtime": entry.stat().st_mtime,
                "broken": not entry.is_file(),
            }
