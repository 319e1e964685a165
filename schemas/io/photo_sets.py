"""Finds the photos of COCO, Flickr30K and Visual Genome by their ids.

Masks, depth maps and thumbnails often lie beside the photos under the same numbers, so the
folder decides as well as the name.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from schemas.errors import require
from schemas.io.files import File
from schemas.io.folders import Folder, depth


class PhotoSet(NamedTuple):
    collection: str  # as in a ImageId
    title: str
    file_name: str  # a pattern, whose group is the id
    official_folder: str  # a pattern

    def number(self, name: str) -> int | None:
        match = re.fullmatch(self.file_name, name, re.IGNORECASE)
        return int(match[1]) if match else None

    def is_official(self, file: File) -> bool:
        return bool(re.fullmatch(self.official_folder, _folder_name(file), re.IGNORECASE))

    def find(
        self, folder: Folder, more_files: Iterable[File] = (), wanted: Container[int] | None = None
    ) -> dict[int, File]:
        """The photos by id. Another folder that repeats ids of an official one is passed over."""
        groups: dict[str, dict[int, File]] = defaultdict(dict)
        matches = re.compile(self.file_name, re.IGNORECASE).fullmatch
        for file in (*folder.files, *more_files):
            place, _, name = file.name.rpartition("/")
            if (match := matches(name)) and (wanted is None or int(match[1]) in wanted):
                groups[place][int(match[1])] = file
        photos: dict[int, File] = {}
        for place, group in sorted(groups.items(), key=lambda item: self._rank(item[1])):
            clash = next(
                (n for n in group if n in photos and photos[n].size != group[n].size), None
            )
            if clash is not None and self._outranks(photos[clash], group[clash]):
                folder.note(f"Not reading {place}/: it repeats the ids of the official folder")
            elif new := {number: file for number, file in group.items() if number not in photos}:
                folder.note(f"Reading {len(new):,} {self.title} photos in {place}/")
                photos |= new
        return photos

    def _rank(self, group: dict[int, File]) -> tuple[bool, int, bool, str]:
        file = next(iter(group.values()))
        return not self.is_official(file), depth(file), file.start is not None, file.name

    def _outranks(self, chosen: File, other: File) -> bool:
        """For two files of one id that differ. False if both are official releases of the photo."""
        if self.is_official(chosen) and self.is_official(other):
            same_folder = _folder_name(chosen) == _folder_name(other)
            if not same_folder or other.name_beside_archive == chosen.name:
                return False  # train2014/ and train2017/, or a zip and what came out of it
            if depth(chosen) < depth(other):
                return True
        require(
            self.is_official(chosen) and not self.is_official(other),
            f"{chosen.name} and {other.name} differ, and either could be {self.title}'s photo. "
            "Keep one of their folders there, or in a task name it with --images.",
        )
        return True


def _folder_name(file: File) -> str:
    return file.unpacked_name.rpartition("/")[0].rpartition("/")[2]


_NUMBERED = r"(0|[1-9]\d{0,17})\.jpe?g"  # with leading zeros, it is COCO's
COCO = PhotoSet("coco", "COCO", r"(?:COCO_\w+_)?(0\d{11})\.jpe?g", r"(train|val|test)201[457]")
FLICKR = PhotoSet("flickr", "Flickr30K", _NUMBERED, r"flickr30k[-_]images")
VISUAL_GENOME = PhotoSet("visual_genome", "Visual Genome", _NUMBERED, r"VG_100K(_2)?")
PHOTO_SETS = (COCO, FLICKR, VISUAL_GENOME)
