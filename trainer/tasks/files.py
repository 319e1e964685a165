"""The files that --data and --images hold."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from posixpath import splitext
from typing import NamedTuple

from schemas.errors import require
from schemas.image_ids import ImageId
from schemas.io import storage
from schemas.io.archives import TAR
from schemas.io.files import File
from schemas.io.folders import Folder, depth, without_copies
from schemas.io.image_finder import find_images
from schemas.io.images import looks_like_image
from schemas.io.photo_sets import PhotoSet
from schemas.io.tables import TABLE, WORKBOOKS, Columns, Row, Table
from trainer.config.tasks import TaskData

# Other kinds of archive, and most archives within another.
UNOPENED_ARCHIVE = rf".*\.(7z|rar|tar\.(bz2|xz|zst))|.*(\.zip|{TAR})/.*\.zip|.*{TAR}/.*{TAR}"


class Skip(NamedTuple):
    place: str
    reason: str


class TaskFiles:
    def __init__(self, options: TaskData) -> None:
        self.options = options
        for flag, url in (("--data", options.data), ("--images", options.images)):
            require(url is None or storage.exists(url), f"{flag} {url} does not exist.")
        self.data = Folder(options.data)
        name = self.data.name.lower()
        is_table = re.fullmatch(TABLE, name) or name.endswith(WORKBOOKS)
        self.table = self.data.only_file if is_table else None
        beside = self.table.url.rpartition("/")[0] if self.table else options.data
        self._images_url = options.images or beside
        self.passed_over: list[Skip] = []  # files that are no part of the task, though they seem so
        self.public_ids: dict[File, ImageId] = {}

    @cached_property
    def images(self) -> Folder:
        return self.data if self._images_url == self.data.url else Folder(self._images_url)

    def account(self) -> list[str]:
        """What was read, and what was not."""
        return list(self.data.account | vars(self).get("images", self.data).account)

    def all_images(self, wanted_tar: Callable[[File], object] = bool) -> list[File]:
        """Every image, loose or in an archive, once. What else could be one is listed."""
        folder, tar_members = self.images, self.images.in_tars(wanted_tar)
        files = [*folder.files, *tar_members]
        images, copies = without_copies(file for file in files if looks_like_image(file.name))
        if copies:
            folder.note(f"Not reading {len(copies):,} packed images that also lie unpacked")
        self.passed_over += [
            Skip(f.name, "hidden") for f in folder.hidden if looks_like_image(f.name)
        ]
        others = [file for file in files if not looks_like_image(file.name)]
        for file in others:
            if not file.url:
                self.passed_over.append(Skip(file.name, "a broken link, or no readable file"))
            elif re.fullmatch(UNOPENED_ARCHIVE, file.name, re.IGNORECASE):
                self.passed_over.append(Skip(file.name, "an archive to unpack first"))
        kinds = Counter(splitext(file.name)[1].lower() or "no suffix" for file in others)
        rest = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(8))
        folder.note(
            f"Reading {folder.url}: {len(images):,} images" + f"; also there: {rest}" * bool(rest)
        )
        return sorted(images, key=lambda file: file.name)

    def photos(self, photo_set: PhotoSet, wanted: Collection[int]) -> dict[int, File]:
        """A public data set's photos by id.

        Tars are slow to list. None is opened if official folders have all that are `wanted`, and
        only those at the top if other folders have.
        """
        folder, wanted = self.images, set(wanted)
        numbers = {file: photo_set.number(file.basename) for file in folder.files}
        is_whole = wanted <= set(numbers.values())
        is_official = wanted <= {n for file, n in numbers.items() if photo_set.is_official(file)}
        packed = folder.in_tars(lambda tar: not is_whole or (not is_official and depth(tar) <= 1))
        found = photo_set.find(folder, packed, wanted)
        require(
            found or not wanted,
            f"{self.images.url} holds no {photo_set.title} images of this task. Give --images.",
        )
        self.public_ids = {file: (photo_set.collection, n) for n, file in found.items()}
        return found

    def read_table(self, file: File, columns: Columns, required: Sequence[str]) -> list[Row]:
        table = Table(file, columns, required, self.options.columns)
        rows = list(table)
        self.data.note(table.account())
        return rows

    def named_images(self, cells: Iterable[str]) -> dict[str, File | str]:
        """The file that each cell of a table names, or why there is none."""
        has_flag = bool(self.options.images)
        found = find_images(
            set(filter(None, cells)), self._images_url, lambda: self.images, has_flag
        )
        return found | {"": "it names no image"}
