"""Finds the photos of COCO, Flickr30K and Visual Genome by the ids in their file names.

Masks, depth maps and thumbnails often lie beside the photos under the same ids, so the name of
the folder counts as well as that of the file.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from schemas.errors import require
from schemas.io.files import File
from schemas.io.folders import Folder, depth, precedence


class PhotoSet(NamedTuple):
    """How one public data set names its photos and their folders."""

    collection: str  # the first part of an `ImageId`
    title: str  # as messages show it
    file_name: str  # a pattern for a photo's name, whose one group is the id
    official_folder: str  # a pattern for the names of the folders in the official download

    def number(self, name: str) -> int | None:
        """Returns the id in a file name, or None if this data set has no such names."""
        match = re.fullmatch(self.file_name, name, re.IGNORECASE)
        return int(match[1]) if match else None

    def is_official(self, file: File) -> bool:
        """Returns whether the file lies directly in one of the official folders."""
        return bool(re.fullmatch(self.official_folder, _folder_name(file), re.IGNORECASE))

    def find(
        self, folder: Folder, more_files: Iterable[File] = (), wanted: Container[int] | None = None
    ) -> dict[int, File]:
        """Returns the photos among `folder.files` and `more_files` by id, or only those `wanted`.

        Subfolders are read in turn, the official ones first. One that holds a different file under
        the id of an official photo is not read at all.
        """
        subfolders: dict[str, dict[int, File]] = defaultdict(dict)
        match_name = re.compile(self.file_name, re.IGNORECASE).fullmatch
        for file in (*folder.files, *more_files):
            path, _, name = file.name.rpartition("/")
            if (match := match_name(name)) and (wanted is None or int(match[1]) in wanted):
                subfolders[path][int(match[1])] = file

        photos: dict[int, File] = {}
        for path, files in sorted(subfolders.items(), key=lambda item: self._sort_key(item[1])):
            clash = next(
                (n for n in files if n in photos and photos[n].size != files[n].size), None
            )
            if clash is not None and self._rules_out(photos[clash], files[clash]):
                folder.note(f"Not reading {path}/: it repeats the ids of the official folder")
            elif new := {number: file for number, file in files.items() if number not in photos}:
                folder.note(f"Reading {len(new):,} {self.title} photos in {path}/")
                photos |= new
        return photos

    def _sort_key(self, subfolder: dict[int, File]) -> tuple[bool, tuple[int, bool, str]]:
        """Puts official folders first, and then sorts by `precedence`."""
        file = next(iter(subfolder.values()))
        return not self.is_official(file), precedence(file)

    def _rules_out(self, chosen: File, other: File) -> bool:
        """Given two different files for one id, returns whether to skip the folder of `other`.

        It is not skipped if both are official releases of the photo. Otherwise `chosen` must be the
        only official one, or the one nearer to the top, and anything else raises UserError.
        """
        if self.is_official(chosen) and self.is_official(other):
            # Two releases are train2014/ and train2017/, or a zip and what came out of it.
            folders_differ = _folder_name(chosen) != _folder_name(other)
            if folders_differ or other.name_beside_archive == chosen.name:
                return False
        require(
            self.is_official(chosen)
            and (not self.is_official(other) or depth(chosen) < depth(other)),
            f"{chosen.name} and {other.name} differ, and either could be {self.title}'s photo. "
            "Keep one of their folders there, or in a task name it with --images.",
        )
        return True


def _folder_name(file: File) -> str:
    """Returns the name of the folder or archive that the file lies directly in."""
    return file.unpacked_name.rpartition("/")[0].rpartition("/")[2]


_NUMBERED = r"(0|[1-9]\d{0,17})\.jpe?g"  # a name with leading zeros is COCO's
COCO = PhotoSet("coco", "COCO", r"(?:COCO_\w+_)?(0\d{11})\.jpe?g", r"(train|val|test)201[457]")
FLICKR = PhotoSet("flickr", "Flickr30K", _NUMBERED, r"flickr30k[-_]images")
VISUAL_GENOME = PhotoSet("visual_genome", "Visual Genome", _NUMBERED, r"VG_100K(_2)?")
PHOTO_SETS = (COCO, FLICKR, VISUAL_GENOME)
