"""Finds a data set's files by name, however the user has unpacked or nested them."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

from fsspec import AbstractFileSystem, url_to_fs

from schemas.archives import zip_members
from schemas.errors import UserError
from schemas.files import File, is_litter


class Folder:
    """Every file below a folder, with zips opened up. Names start with the folder's own."""

    def __init__(self, url: str) -> None:
        self.url = url
        fs, path = url_to_fs(url)
        self.name = path.rpartition("/")[2]
        loose, digest = [], hashlib.sha256()
        for info in sorted(_walk(fs, path, set()), key=lambda info: info["name"]):
            below = info["name"].removeprefix(path)
            name = self.name + below
            if not is_litter(below):
                loose.append(File(name, fs.unstrip_protocol(info["name"]), info["size"]))
                digest.update(f"{name}{version_of(info)}".encode())
        self.fingerprint = digest.hexdigest()
        zips = [file for file in loose if file.name.lower().endswith(".zip")]
        self.files = loose + [member for archive in zips for member in zip_members(archive)]

    @property
    def only_file(self) -> File | None:
        """If the URL is that of a file, not of a folder or a zip."""
        return self.files[0] if [file.name for file in self.files] == [self.name] else None

    def matching(self, pattern: str) -> list[File]:
        """Files whose own name matches: the nearest to the top first, then loose before packed."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        found = [file for file in self.files if matches(file.basename)]
        return sorted(
            found, key=lambda file: (file.url.count("/"), bool(file.zip_entry), file.name)
        )

    def find(self, pattern: str) -> File | None:
        return next(iter(self.matching(pattern)), None)

    def need(self, pattern: str, description: str) -> File:
        if file := self.find(pattern):
            return file
        raise UserError(f"{self.url} holds no {description}.")

    def numbered(self, pattern: str) -> dict[int, File]:
        """Files by the number that the pattern's group finds in their name."""
        number = re.compile(pattern, re.IGNORECASE).sub
        return {int(number(r"\1", file.basename)): file for file in self.matching(pattern)[::-1]}


def version_of(info: dict[str, Any]) -> list[object]:
    """What local disks, S3 and GCS each offer to tell that a file has changed."""
    return [info.get(field) for field in ("size", "mtime", "ETag", "generation")]


def _walk(fs: AbstractFileSystem, path: str, seen: set[str]) -> Iterator[dict[str, Any]]:
    """`fs.find` does not follow links, and large data sets are often linked into place."""
    seen.add(os.path.realpath(path))
    for info in fs.find(path, detail=True).values():
        if not info.get("islink"):
            yield info
        elif os.path.isfile(info["name"]):
            yield fs.info(info["name"])
        elif os.path.isdir(info["name"]) and os.path.realpath(info["name"]) not in seen:
            yield from _walk(fs, info["name"], seen)
