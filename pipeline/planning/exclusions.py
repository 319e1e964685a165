"""The user's list of images to keep out of training: --exclude."""

import posixpath
import re
import unicodedata
from typing import NamedTuple

from schemas.errors import require
from schemas.image_ids import ImageId, ids_in_name
from schemas.io import storage
from schemas.io.files import File
from schemas.io.images import BadImage, looks_like_image, open_image, pixel_digest
from schemas.io.photo_sets import PHOTO_SETS

_COLLECTIONS = "|".join(photos.collection for photos in PHOTO_SETS)


class Exclusions(NamedTuple):
    ids: frozenset[ImageId] = frozenset()  # of public photos
    paths: frozenset[tuple[str, ...]] = frozenset()  # of files, each as its parts
    path_endings: frozenset[tuple[str, ...]] = frozenset()  # of those that start outside the folder
    pixel_digests: frozenset[int] = frozenset()  # of the listed files that lie where the list says

    def covers(self, file: File) -> bool:
        """Whether it lists this file of the user's graph, of CC3M or of VisualSem.

        A listed path names every file whose path ends with it. An absolute one also names the
        file whose path it ends with, since the list may come from another machine.
        """
        if not self.ids.isdisjoint(ids_in_name(file.basename)):
            return True
        return any(
            parts[first:] in self.paths or parts[1:] in self.path_endings
            for parts in map(_parts, (file.unpacked_name, file.name_beside_archive))
            for first in range(len(parts))
        )


def read_exclusions(file: File, has_own_names: bool) -> Exclusions:
    """Without a source that `has_own_names` for its images, each entry must be a public id."""
    ids, paths, endings = set[ImageId](), set[tuple[str, ...]](), set[tuple[str, ...]]()
    listed: list[str] = []
    for number, line in enumerate(file.read_lines(), 1):
        cells = re.split(r"[,;\t]", re.split(r"(?:^|\s)#", line)[0])
        for entry in filter(None, (cell.strip(" \"'\xa0\n") for cell in cells)):
            named = re.fullmatch(rf"({_COLLECTIONS})\s*:\s*(\d{{1,18}})", entry.lower())
            parts = _parts(entry) or ("",)
            found = [(named[1], int(named[2]))] if named else ids_in_name(parts[-1])
            is_file = has_own_names and looks_like_image(entry)
            require(
                found or is_file,
                f"{file.name}, line {number}: '{entry}' names no image. Write coco:391895, "
                "flickr:1000092795, visual_genome:7, or an image's file name.",
            )
            ids.update(found)
            if is_file:
                paths.add(parts)
                listed.append(posixpath.join(posixpath.dirname(file.url), entry))
            if is_file and re.match(r"[/\\~.]|[a-z]+:", entry, re.IGNORECASE):
                endings.update(parts[first:] for first in range(len(parts)))
    require(ids or paths, f"{file.name} lists no images.")
    digests = filter(None, (pixel_digest_of(File.at(url)) for url in listed if storage.exists(url)))
    return Exclusions(frozenset(ids), frozenset(paths), frozenset(endings), frozenset(digests))


def pixel_digest_of(file: File) -> int | None:
    try:
        return pixel_digest(open_image(file.read_image()))
    except BadImage:
        return None


def _parts(path: str) -> tuple[str, ...]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).lower())
    return tuple(part for part in parts if part not in ("", ".", ".."))
