"""Finds the pictures that a user's table names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from schemas import storage
from schemas.files import File


class PictureFinder:
    """By a picture's path, or by as much of the path's end as tells it from the others."""

    def __init__(self, folder_url: str, list_pictures: Callable[[], Iterable[File]]) -> None:
        self._folder_url, self._list_pictures = folder_url, list_pictures

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        """Only when needed: a table of absolute paths may lie at the top of a whole disk."""
        by_name = defaultdict(list)
        for file in self._list_pictures():
            by_name[_plain(file.basename)].append(file)
        return by_name

    def find(self, cell: str) -> File | str:
        """The file, or why there is none."""
        path = posixpath.normpath(cell.replace("\\", "/"))
        if not cell:
            return "it names no picture"
        if path.startswith("/") and storage.exists(path):
            return File.at(path)
        found = self._by_name.get(_plain(posixpath.basename(path)), [])
        found = [file for file in found if _plain(file.name).endswith("/" + _plain(path))]
        exact = [file for file in found if file.name.partition("/")[2] == path]
        if len(exact or found) == 1:
            return (exact or found)[0]
        if found:
            return f"{cell} could be {found[0].name} or {found[1].name}"
        beside = posixpath.join(self._folder_url, path)
        leaves_folder = path.startswith("../") and storage.exists(beside)
        return File.at(beside) if leaves_folder else f"the picture {cell} is missing"


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
