"""Finds the images that a user's table names."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from schemas.io import storage
from schemas.io.files import File
from schemas.io.folders import Folder, depth, without_copies
from schemas.io.images import looks_like_image

_ABSOLUTE = re.compile(r"/|~|[a-z]+:/", re.IGNORECASE)  # also C:/ and https:/
Match = tuple[list[File], str]  # the files that a path may mean, and the start of it left unused


def find_images(
    cells: Iterable[str], url: str, folder: Callable[[], Folder], has_flag: bool
) -> dict[str, File | str]:
    """Each cell's file below the folder at `url`, or why there is none.

    A cell is the end of one file's path. If the folder came from --images (`has_flag`), it may
    also be a longer path, from another machine, that ends with the file's.
    """
    paths = {c: posixpath.normpath(c.removeprefix("file://").replace("\\", "/")) for c in cells}
    here = {path: file for path in set(paths.values()) if (file := _outside(path, url))}
    matches: dict[str, Match] = {}
    # The folder is listed only if need be: a table of absolute paths may lie at the top of a disk.
    if left := {path for path in paths.values() if has_flag or path not in here}:
        loose = {file.name.partition("/")[2]: file for file in (*folder().files, *folder().hidden)}
        matches = {path: ([loose[path]], "") for path in left if path in loose}
        if left := left - set(matches):
            # Far below a table there may be the huge tars of other data sets.
            opens_all = has_flag or not any(map(looks_like_image, loose))
            packed = folder().in_tars(lambda tar: opens_all or depth(tar) <= 1)
            index = _Index(without_copies([*folder().files, *packed])[0])
            matches |= {path: found for path in left if (found := index.match(path, has_flag))}
    doubtful: set[str] = set()
    if matches:
        doubtful = _doubtful(matches, _plain(folder().name))
        _note_unnamed(folder(), {file for files, _ in matches.values() for file in files})

    def outcome(cell: str, path: str) -> File | str:
        files = [] if path in doubtful else matches.get(path, ([], ""))[0]
        if len(files) > 1:
            return f"{cell} could be {files[0].name} or {files[1].name}"
        hint = "; name its folder with --images" * bool(_ABSOLUTE.match(path) and not has_flag)
        return files[0] if files else here.get(path) or f"the image {cell} is missing{hint}"

    return {cell: outcome(cell, path) for cell, path in paths.items()}


def _note_unnamed(folder: Folder, named: set[File]) -> None:
    images = without_copies(file for file in folder.files if looks_like_image(file.name))[0]
    if others := [file.name for file in images if file not in named]:
        folder.note(f"Not reading {len(others):,} images that no row names, such as {others[0]}")


def _outside(path: str, url: str) -> File | None:
    place = posixpath.join(url, path)
    is_outside = path.startswith(("/", "../")) and "\0" not in path
    return File.at(place) if is_outside and storage.exists(place) else None


class _Index:
    """Files by each ending of their path, so that a look-up does not depend on their number."""

    def __init__(self, files: Iterable[File]) -> None:
        self._whole, self._endings = (defaultdict[str, list[File]](list) for _ in range(2))
        for file in files:
            names = set(map(_plain, (file.name, file.unpacked_name, file.name_beside_archive)))
            # photos.zip often holds photos/, which is no part of the table's paths.
            names |= {re.sub(r"^([^/]+/)\1", r"\1", name) for name in names}
            for name in {name.partition("/")[2] or name for name in names}:
                self._whole[name].append(file)
            for ending in {ending for name in names for ending in _endings(name)}:
                self._endings[ending].append(file)

    def match(self, path: str, may_be_longer: bool) -> Match | None:
        plain = _plain(path)
        for ending in _endings(plain) if may_be_longer else [plain]:
            if files := self._whole.get(ending):
                same_case = [f for f in files if f.name.endswith(path[-len(ending) :])]
                return same_case or files, plain.removesuffix(ending)
            if ending == plain and (files := self._endings.get(plain)):
                same_case = [f for f in files[:3] if f.name.endswith(path)]
                return (same_case if len(files) == 2 and same_case else files[:2]), ""
        return None


def _doubtful(matches: dict[str, Match], folder_name: str) -> set[str]:
    """Paths that match only if a part that matters is dropped.

    /old/sku7/main.jpg is not main.jpg where other rows put the folder at /old/. /old/train/1.jpg is
    not in val/ where others put that at /old/val/. cats/1.jpg and dogs/1.jpg are not both 1.jpg.
    """
    starts = {(start, bool(_ABSOLUTE.match(path))) for path, (_, start) in matches.items()}
    claims = Counter(file for file, start in {(m[0][0], m[1]) for m in matches.values()} if start)
    return {
        path
        for path, (files, start) in matches.items()
        for shorter in (start.removesuffix(ending) for ending in _endings(start) if ending)
        for rival in {shorter, f"{shorter}{folder_name}/"} - {start}
        if (rival, bool(_ABSOLUTE.match(path))) in starts or claims[files[0]] > 1
    }


def _endings(path: str) -> list[str]:
    """a/b/c, then b/c, then c."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
