"""What a source's plan may look at."""

from fsspec import url_to_fs

from pipeline.settings import OwnGraph
from schemas import storage
from schemas.folders import Folder, version_of
from schemas.hashing import stable_hash
from schemas.picture_ids import PictureId


class Inputs:
    """Lists a folder on first use, and keeps a fingerprint of all that it has seen."""

    def __init__(self, root: str | None, graph: OwnGraph, excluded: frozenset[PictureId]) -> None:
        self._root, self.graph, self.excluded = root, graph, excluded
        self._folders: dict[str, Folder] = {}
        self._watched: list[object] = []

    def __getitem__(self, source: str) -> Folder:
        assert self._root
        return self.at(storage.join(self._root, source))

    def at(self, url: str) -> Folder:
        if url not in self._folders:
            self._folders[url] = Folder(url)
        return self._folders[url]

    def watch(self, url: str) -> None:
        """Adds a file that no folder has listed to the fingerprint."""
        fs, path = url_to_fs(url)
        self._watched.append(version_of(fs.info(path)))

    @property
    def fingerprint(self) -> int:
        folders = (folder.fingerprint for folder in self._folders.values())
        return stable_hash(*folders, self._watched, self.graph.columns, *sorted(self.excluded))
