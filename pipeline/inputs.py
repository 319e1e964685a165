"""What a source's plan may look at."""

from pipeline.settings import OwnGraph
from schemas import storage
from schemas.folders import Folder
from schemas.hashing import stable_hash
from schemas.picture_ids import PictureId


class Inputs:
    """Lists a folder on first use, and keeps a fingerprint of all that it has seen."""

    def __init__(self, root: str | None, graph: OwnGraph, excluded: frozenset[PictureId]) -> None:
        self._root, self.graph, self.excluded = root, graph, excluded
        self._folders: dict[str, Folder] = {}

    def __getitem__(self, source: str) -> Folder:
        assert self._root
        return self.at(storage.join(self._root, source))

    def at(self, url: str) -> Folder:
        if url not in self._folders:
            self._folders[url] = Folder(url)
        return self._folders[url]

    @property
    def fingerprint(self) -> int:
        folders = (folder.fingerprint for folder in self._folders.values())
        return stable_hash(*folders, self.graph.columns, *sorted(self.excluded))
