"""What a source's plan may look at."""

from schemas import storage
from schemas.folders import Folder
from schemas.hashing import stable_hash
from schemas.picture_ids import PictureId


class Inputs:
    """Lists a source's folder on first use, and keeps a fingerprint of all that it has seen."""

    def __init__(self, root: str, excluded: frozenset[PictureId]) -> None:
        self._root, self.excluded = root, excluded
        self._folders: dict[str, Folder] = {}

    def __getitem__(self, source: str) -> Folder:
        if source not in self._folders:
            self._folders[source] = Folder(storage.join(self._root, source))
        return self._folders[source]

    @property
    def fingerprint(self) -> int:
        folders = (folder.fingerprint for folder in self._folders.values())
        return stable_hash(*folders, *sorted(self.excluded))
