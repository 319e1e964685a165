"""Lists an input folder, and finds a data set's files in it by their documented names."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.archives import TAR, tar_members, zip_members
from schemas.io.files import File, is_litter, printable
from schemas.runtime.hashing import stable_hash

UNCOMPRESSED = (".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm")  # so sizes tell nothing


class Folder:
    """Every file below a folder, with zips opened up. Names start with the folder's own.

    It keeps an account of what was taken from it and what was passed over, for commands to print.
    """

    def __init__(self, url: str, scratch_url: str | None = None) -> None:
        """Compressed tars are unzipped below `scratch_url`, if other machines must read them."""
        self.url, self._scratch_url = url, scratch_url
        fs, path = storage.locate(url)
        self.name = printable(path.rpartition("/")[2])
        self.account: dict[str, None] = {}  # its lines, in order and each once
        self.hidden: list[File] = []  # with a dot before their own name or a folder's
        self._tar_members: dict[File, list[File]] = {}
        is_local, loose, digest = storage.is_local(url), [], hashlib.sha256()
        walk = _walk_disk(path) if is_local and os.path.isdir(path) else None
        for info in sorted(walk or fs.find(path, detail=True).values(), key=lambda i: i["name"]):
            name = self.name + printable(info["name"].removeprefix(path))
            place = info["name"] if is_local else fs.unstrip_protocol(info["name"])
            if not is_litter(name):
                loose.append(File(name, "" if info.get("broken") else place, info["size"]))
                digest.update(f"{name}{version_of(info)}".encode())
        self.fingerprint = digest.hexdigest()
        self.files = self._visible(loose)
        self.broken_links = [file for file in self.files if not file.url]
        for archive in self.matching(r".*\.zip"):
            self.files += self._visible(zip_members(archive))

    def _visible(self, files: Iterable[File]) -> list[File]:
        visible: list[File] = []
        for file in files:
            (self.hidden if "/." in file.name else visible).append(file)
        return visible

    @property
    def only_file(self) -> File | None:
        """If the URL is that of a file, not of a folder or a zip."""
        return self.files[0] if [file.name for file in self.files] == [self.name] else None

    def in_tars(self, wanted: Callable[[File], object] = bool) -> list[File]:
        """The members of the `wanted` tars. Listing one is slow, so it is done on demand."""
        tars = list(filter(wanted, self.matching(".*" + TAR)))
        for tar in (tar for tar in tars if tar not in self._tar_members):
            scratch = self._scratch_url and f"{self._scratch_url}-{stable_hash(self.url, tar.name)}"
            self._tar_members[tar] = self._visible(tar_members(tar, scratch))
        return [member for tar in tars for member in self._tar_members[tar]]

    def matching(self, pattern: str) -> list[File]:
        """Files whose own name matches: the nearest to the top first, then loose before packed."""
        matches = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
        return sorted((file for file in self.files if matches(file.basename)), key=_order)

    def find(self, *patterns: str) -> File | None:
        """The file of the first pattern that has one."""
        return next(filter(None, (self.choose(self.matching(p)) for p in patterns)), None)

    def need(self, description: str, *patterns: str) -> File:
        if file := self.find(*patterns):
            return file
        raise UserError(f"{self.url} holds no {description}.")

    def choose(self, candidates: Iterable[File], way_out: str = "") -> File | None:
        """The one nearest to the top. Two as near that differ are an error, not a choice."""
        if not (files := sorted(candidates, key=_order)):
            return None
        chosen, *others = files
        self.note(f"Reading {chosen.name}")
        for other in others:
            is_rival = depth(other) == depth(chosen) and other.name != f"{chosen.name}.gz"
            require(
                not is_rival or (other.size == chosen.size and other.read() == chosen.read()),
                f"{chosen.name} and {other.name} differ, and either could be the file to read. "
                + (way_out or f"Keep one in {self.url}, or give a folder that holds just one."),
            )
            self.note(f"Not reading {other.name}: {chosen.name} is read in its place")
        return chosen

    def note_unread(self, pattern: str, read: Iterable[File | None]) -> None:
        """Names the files that match, other than those that are `read`."""
        urls = {(file.url, file.start) for file in read if file}
        if names := [f.name for f in self.matching(pattern) if (f.url, f.start) not in urls]:
            more = f" and {len(names) - 5:,} more" * (len(names) > 5)
            self.note(f"Not reading {', '.join(names[:5])}{more}")

    def note(self, line: str) -> None:
        self.account[line] = None


def depth(file: File) -> int:
    return file.name_beside_archive.count("/")


def _order(file: File) -> tuple[int, bool, str]:
    return depth(file), file.start is not None, file.name


def without_copies(files: Iterable[File]) -> tuple[list[File], list[File]]:
    """The files, and apart from them the members of archives that also lie unpacked."""
    kept, copies, places = [], [], dict[tuple[str, int], File]()
    for file in sorted(files, key=lambda file: file.start is not None):
        names = (file.unpacked_name, file.name_beside_archive) if file.start is not None else ()
        twin = next(filter(None, (places.get((name, file.size)) for name in names)), None)
        if twin and (not file.name.lower().endswith(UNCOMPRESSED) or twin.read() == file.read()):
            copies.append(file)
        else:
            kept.append(file)
            places[file.unpacked_name, file.size] = file
    return kept, copies


def version_of(info: dict[str, Any]) -> list[str]:
    """What local disks, S3 and GCS each offer to tell that a file has changed."""
    return [str(info.get(field)) for field in ("size", "mtime", "ETag", "generation")]


def _walk_disk(path: str, above: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Follows links, since large data sets are often linked into place, but never in a circle.

    A link to nothing, a folder that may not be read and a pipe are `broken`.
    """
    real = os.path.realpath(path).rstrip("/") + "/"
    if any(folder.startswith(real) for folder in above):
        return
    if not os.access(path, os.R_OK | os.X_OK):
        yield {"name": path, "size": 0, "broken": True}
        return
    for entry in list(os.scandir(path)):
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield {"name": entry.path, "size": 0, "broken": True}
        elif entry.is_dir():
            yield from _walk_disk(entry.path, (*above, real))
        else:
            status, broken = entry.stat(), not entry.is_file()
            size, time = status.st_size, status.st_mtime
            yield {"name": entry.path, "size": size, "mtime": time, "broken": broken}
