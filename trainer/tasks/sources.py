"""The files that --data and --images hold."""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from schemas import storage
from schemas.archives import TAR, tar_members
from schemas.errors import require
from schemas.files import File
from schemas.folders import Folder
from schemas.picture_finder import PictureFinder
from schemas.pictures import SUFFIXES
from schemas.tables import TABLE
from trainer.options import TaskData

K = TypeVar("K", bound=Hashable)


class Sources:
    def __init__(self, options: TaskData) -> None:
        self.options = options
        for flag, url in (("--data", options.data), ("--images", options.images)):
            require(url is None or storage.exists(url), f"{flag} {url} does not exist.")
        self.data = Folder(options.data)
        is_table = re.fullmatch(rf"{TABLE}|.*\.txt", self.data.name, re.IGNORECASE)
        self.table = self.data.only_file if is_table else None
        beside = self.table.url.rpartition("/")[0] if self.table else options.data
        self._images_url = options.images or beside
        self.finder = PictureFinder(self._images_url, lambda: self.pictures(lambda f: f).values())

    @cached_property
    def images(self) -> Folder:
        return self.data if self._images_url == self.data.url else Folder(self._images_url)

    def pictures(self, key: Callable[[File], K | None], not_in: str = "$^") -> dict[K, File]:
        """Pictures by `key`. If none is unpacked, tars are opened, but for those named `not_in`."""

        def keyed(files: Iterable[File]) -> dict[K, File]:
            found = ((key(file), file) for file in files if file.name.lower().endswith(SUFFIXES))
            return {name: file for name, file in found if name is not None}

        tars = (tar for tar in self.images.matching(TAR) if not re.search(not_in, tar.basename))
        loose = keyed(self.images.matching(".*")[::-1])
        return loose or keyed(member for tar in tars for member in tar_members(tar))

    def numbered(self, pattern: str, description: str) -> dict[int, File]:
        """Pictures by the id in their name."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        found = self.pictures(lambda file: int(m[1]) if (m := matches(file.basename)) else None)
        require(
            found, f"{self.images.url} holds no {description} pictures. Point --images to them."
        )
        return found
