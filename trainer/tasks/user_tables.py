"""The columns of a user's table of pictures and texts, and the pictures that it names."""

import posixpath
import unicodedata
from collections import defaultdict
from functools import cached_property

from schemas import storage
from schemas.files import File
from trainer.tasks.sources import Sources

COLUMNS = {
    "image": (
        "image", "picture", "image_path", "image_name", "image_file", "filepath", "file_path",
        "filename", "file_name", "file", "path",
    ),
    "text": ("text", "caption", "description", "comment", "title"),
    "split": ("split",),
}  # fmt: skip


class PictureFinder:
    """Finds a picture by its path, or by as much of the path's end as tells it from the others."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        found = defaultdict(list)
        for file in self._sources.pictures(lambda file: file).values():
            found[_plain(file.basename)].append(file)
        return found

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
        beside = posixpath.join(self._sources.images.url, path)
        leaves_folder = path.startswith("../") and storage.exists(beside)
        return File.at(beside) if leaves_folder else f"the picture {cell} is missing"


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
