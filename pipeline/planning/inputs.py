"""What a source's plan may look at."""

from pipeline.config import OwnGraphConfig
from pipeline.planning.exclusions import Exclusions
from schemas.io import storage
from schemas.io.folders import Folder, version_of
from schemas.runtime.hashing import stable_hash


class SourceInputs:
    """Lists a folder on first use, and keeps a fingerprint of all that it has seen."""

    def __init__(
        self, root: str | None, graph: OwnGraphConfig, excluded: Exclusions, scratch_url: str
    ) -> None:
        self._root, self.graph, self.excluded = root, graph, excluded
        self._scratch_url = scratch_url
        self._folders: dict[str, Folder] = {}
        self._watched: list[object] = []

    def __getitem__(self, source: str) -> Folder:
        assert self._root
        return self.at(storage.join(self._root, source))

    def at(self, url: str) -> Folder:
        if url not in self._folders:
            self._folders[url] = Folder(url, self._scratch_url)
        return self._folders[url]

    def watch(self, url: str) -> None:
        """Adds a file that no folder has listed to the fingerprint."""
        fs, path = storage.locate(url)
        self._watched.append(version_of(fs.info(path)))

    @property
    def fingerprint(self) -> int:
        folders = (folder.fingerprint for folder in self._folders.values())
        excluded = sorted(str(entry) for entries in self.excluded for entry in entries)
        return stable_hash(*folders, self._watched, self.graph, *excluded)

    def account(self) -> list[str]:
        """What was read from the folders, and what was passed over."""
        folders = self._folders.values()
        lines = [line for folder in folders for line in folder.account]
        broken = (file.name for folder in folders for file in folder.broken_links)
        return lines + [f"Not reading {name}: it is a broken link" for name in broken]
