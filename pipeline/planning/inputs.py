"""A source's view of the input files."""

from dataclasses import dataclass, field

from pipeline.config import OwnGraphConfig
from pipeline.planning.exclusions import Exclusions
from schemas.io import storage
from schemas.io.folders import Folder, version_of
from schemas.runtime.hashing import stable_hash


@dataclass
class SourceInputs:
    """Gives a source its input folders, and remembers what it has looked at.

    A source must reach every file through this class, or `watch` it. A resumed build then sees from
    the `fingerprint` whether the input has changed since its finished shards were written.
    """

    root: str | None
    """The --input folder."""
    graph: OwnGraphConfig
    """The flags of the user's own graph."""
    excluded: Exclusions
    """The images that --exclude lists."""
    scratch_url: str
    """Where compressed tars are unpacked, so that every worker can read their members."""
    _folders: dict[str, Folder] = field(default_factory=dict)
    _watched_versions: list[object] = field(default_factory=list)

    def __getitem__(self, source: str) -> Folder:
        """Returns a data set's folder in --input. It has no files if the data set is absent."""
        assert self.root
        return self.at(storage.join(self.root, source))

    def at(self, url: str) -> Folder:
        """Returns the folder, zip or single file at any URL. It is listed once, on first use."""
        if url not in self._folders:
            self._folders[url] = Folder(url, self.scratch_url)
        return self._folders[url]

    def watch(self, url: str) -> None:
        """Adds a file that lies outside all listed folders to the fingerprint."""
        fs, path = storage.locate(url)
        self._watched_versions.append(version_of(fs.info(path)))

    @property
    def fingerprint(self) -> int:
        """A hash that changes with any file seen so far, the graph's flags or the exclusions."""
        folders = (folder.fingerprint for folder in self._folders.values())
        excluded = sorted(str(entry) for entries in self.excluded for entry in entries)
        return stable_hash(*folders, self._watched_versions, self.graph, *excluded)

    def input_report(self) -> list[str]:
        """Returns lines that tell the user which files were read, and which were skipped."""
        folders = self._folders.values()
        lines = [line for folder in folders for line in folder.input_report]
        broken = (file.name for folder in folders for file in folder.broken_links)
        return lines + [f"Not reading {name}: it is a broken link" for name in broken]
