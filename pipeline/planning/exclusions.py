"""Reads --exclude, the user's list of images to keep out of training."""

import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pipeline.config import GRAPH, PAIRS
from schemas.errors import require
from schemas.image_ids import ImageId, ids_in_name
from schemas.io import storage
from schemas.io.files import File
from schemas.io.images import BadImage, looks_like_image, open_image, pixel_digest
from schemas.io.photo_sets import PHOTO_SETS

# The sources that know their images by file name. The others know them only by public id.
SOURCES_WITH_FILE_NAMES = {GRAPH, PAIRS, "cc3m", "visualsem"}

_COLLECTIONS = "|".join(photos.collection for photos in PHOTO_SETS)
_PUBLIC_ID = re.compile(rf"(?P<collection>{_COLLECTIONS})\s*:\s*(?P<number>\d{{1,18}})")
# A path that starts outside the data set's folder: /a, \a, ~/a, ../a, C:\a or s3://a.
_OUTSIDE_PATH = re.compile(r"[/\\~.]|[a-z]+:", re.IGNORECASE)


class Exclusions(NamedTuple):
    """The images that --exclude lists. A path is held as a tuple of its lower-case parts.

    A source whose images have public ids asks `EvalImageFilter.reason`, which includes `ids`. One
    that knows its images by file name asks `covers`.
    """

    ids: frozenset[ImageId] = frozenset()
    """The ids of public images, such as ("coco", 391895)."""
    paths: frozenset[tuple[str, ...]] = frozenset()
    """The paths of image files, as listed."""
    path_endings: frozenset[tuple[str, ...]] = frozenset()
    """Every suffix of each listed path that starts outside the data set's folder."""
    pixel_digests: frozenset[int] = frozenset()
    """The pixel hashes of the listed files that exist, to find their copies under other names."""

    def covers(self, file: File) -> bool:
        """Returns whether the list names this image file, by a public id or by its path.

        A listed path names every file whose path ends with it. An absolute one also names the
        file whose path it ends with, since the list may come from another machine.
        """
        if not self.ids.isdisjoint(ids_in_name(file.basename)):
            return True
        return any(
            parts[first:] in self.paths or parts[1:] in self.path_endings
            for parts in map(_path_parts, (file.unpacked_name, file.name_beside_archive))
            for first in range(len(parts))
        )


def read_exclusions(url: str, sources: Collection[str]) -> Exclusions:
    """Reads the list at `url`, and refuses an entry that can name no image of these sources."""
    file = File.at(url)
    allows_file_names = not SOURCES_WITH_FILE_NAMES.isdisjoint(sources)
    ids: set[ImageId] = set()
    paths: list[str] = []
    for line_number, entry in _entries(file):
        entry_ids = _public_ids(entry)
        is_path = allows_file_names and looks_like_image(entry)
        require(
            entry_ids or is_path,
            f"{file.name}, line {line_number}: '{entry}' names no image. Write coco:391895, "
            "flickr:1000092795, visual_genome:7, or an image's file name.",
        )
        ids.update(entry_ids)
        if is_path:
            paths.append(entry)
    require(ids or paths, f"{file.name} lists no images.")

    outside = [_path_parts(path) for path in paths if _OUTSIDE_PATH.match(path)]
    urls = (posixpath.join(posixpath.dirname(file.url), path) for path in paths)
    digests = (pixel_digest_of(File.at(url)) for url in urls if storage.exists(url))
    return Exclusions(
        ids=frozenset(ids),
        paths=frozenset(map(_path_parts, paths)),
        path_endings=frozenset(parts[first:] for parts in outside for first in range(len(parts))),
        pixel_digests=frozenset(filter(None, digests)),
    )


def _entries(file: File) -> Iterator[tuple[int, str]]:
    """Yields each entry with its line number. A line may hold several, and a # comment."""
    for line_number, line in enumerate(file.read_lines(), 1):
        without_comment = re.split(r"(?:^|\s)#", line)[0]
        for cell in re.split(r"[,;\t]", without_comment):
            if entry := cell.strip(" \"'\xa0\n"):
                yield line_number, entry


def _public_ids(entry: str) -> list[ImageId]:
    """Returns the ids in an entry such as "coco:391895", or in a public image's file name."""
    if match := _PUBLIC_ID.fullmatch(entry.lower()):
        return [(match["collection"], int(match["number"]))]
    parts = _path_parts(entry)
    return ids_in_name(parts[-1]) if parts else []


def pixel_digest_of(file: File) -> int | None:
    """Returns a hash of an image file's pixels, or None if it cannot be decoded."""
    try:
        return pixel_digest(open_image(file.read_image()))
    except BadImage:
        return None


def _path_parts(path: str) -> tuple[str, ...]:
    """Splits a path so that letter case, Unicode form and the kind of slash make no difference."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).lower())
    return tuple(part for part in parts if part not in ("", ".", ".."))
