"""Finds the image files that the cells of a user's table name.

A cell may hold any of these:

- a file's path within the folder of images, such as sku1/main.jpg;
- a *suffix* of that path, made of whole parts, such as main.jpg, if only one file ends so;
- an absolute path, or one that starts with ../, to a file on this machine;
- with --images, a longer path from another machine, such as C:/pics/sku1/main.jpg. Its *prefix*,
  C:/pics/, is dropped, unless the other cells show that it matters.
"""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from schemas.io import storage
from schemas.io.files import File
from schemas.io.folders import Folder, depth, split_off_copies
from schemas.io.images import looks_like_image

_ABSOLUTE = re.compile(r"/|~|[a-z]+:/", re.IGNORECASE)  # also C:/ and https:/


class _Match(NamedTuple):
    files: list[File]  # those that a path may mean; more than one makes it ambiguous
    prefix: str = ""  # the start of the path that was dropped to match them


def find_images(
    cells: Iterable[str], url: str, list_folder: Callable[[], Folder], has_images_flag: bool
) -> dict[str, File | str]:
    """Returns, for each cell, its file or a message that says why there is none.

    `url` is the folder of images, and `has_images_flag` says whether --images named it.
    `list_folder` is called only if need be, since a table of absolute paths may lie at the top of
    a whole disk.
    """
    paths = {
        cell: posixpath.normpath(cell.removeprefix("file://").replace("\\", "/")) for cell in cells
    }
    distinct = set(paths.values())
    candidates = {path: [file] for path in distinct if (file := _outside_folder(path, url))}
    # The folder of --images wins even over a path that exists on this machine.
    if to_match := distinct if has_images_flag else distinct - candidates.keys():
        candidates |= _match_in_folder(to_match, list_folder(), has_images_flag)

    def resolve(cell: str, path: str) -> File | str:
        match candidates.get(path):
            case [file]:
                return file
            case [first, second, *_]:
                return f"{cell} could be {first.name} or {second.name}"
            case _ if _ABSOLUTE.match(path) and not has_images_flag:
                return f"the image {cell} is missing; name its folder with --images"
            case _:
                return f"the image {cell} is missing"

    return {cell: resolve(cell, path) for cell, path in paths.items()}


def _outside_folder(path: str, url: str) -> File | None:
    """Returns the file at a path that is absolute or leads out of the folder, if it exists."""
    file_url = posixpath.join(url, path)
    leads_outside = path.startswith(("/", "../")) and "\0" not in path
    return File.at(file_url) if leads_outside and storage.exists(file_url) else None


def _match_in_folder(
    paths: set[str], folder: Folder, has_images_flag: bool
) -> dict[str, list[File]]:
    """Returns the files that each path may mean. Paths that match none are left out."""
    # Most tables hold exact paths, which need no index, and no tar to be opened.
    by_path = {file.name.partition("/")[2]: file for file in (*folder.files, *folder.hidden)}
    matches = {path: _Match([by_path[path]]) for path in paths if path in by_path}
    if inexact := paths - matches.keys():
        # Far below a table there may be the huge tars of other data sets.
        open_all_tars = has_images_flag or not any(map(looks_like_image, by_path))
        packed = folder.members_of_tars(lambda tar: open_all_tars or depth(tar) <= 1)
        index = _PathIndex(split_off_copies([*folder.files, *packed])[0])
        matches |= {path: match for path in inexact if (match := index.find(path, has_images_flag))}
    if matches:
        _note_unnamed_images(folder, {file for match in matches.values() for file in match.files})
    return _without_doubtful(matches, _fold_case(folder.name))


def _note_unnamed_images(folder: Folder, named: set[File]) -> None:
    images, _ = split_off_copies(file for file in folder.files if looks_like_image(file.name))
    if unnamed := [file.name for file in images if file not in named]:
        folder.note(f"Not reading {len(unnamed):,} images that no row names, such as {unnamed[0]}")


class _PathIndex:
    """Files by their path and by each suffix of it, so that a look-up takes constant time."""

    def __init__(self, files: Iterable[File]) -> None:
        self._by_path: dict[str, list[File]] = defaultdict(list)  # the path within the folder
        self._by_suffix: dict[str, list[File]] = defaultdict(list)
        for file in files:
            # A table may name a member of an archive as it is, or as it would be once unpacked.
            names = set(map(_fold_case, (file.name, file.unpacked_name, file.name_beside_archive)))
            # photos.zip often holds photos/, so photos/photos/1.jpg is also photos/1.jpg.
            names |= {re.sub(r"^([^/]+/)\1", r"\1", name) for name in names}
            for path in {name.partition("/")[2] or name for name in names}:
                self._by_path[path].append(file)
            for suffix in {suffix for name in names for suffix in _suffixes(name)}:
                self._by_suffix[suffix].append(file)

    def find(self, path: str, may_drop_prefix: bool) -> _Match | None:
        """Looks for a file with this path, then one that ends with it, then one that it ends with.

        Letter case only decides between files that match equally well without it.
        """
        folded = _fold_case(path)
        for suffix in _suffixes(folded) if may_drop_prefix else [folded]:  # the longest first
            if files := self._by_path.get(suffix):
                same_case = [file for file in files if file.name.endswith(path[-len(suffix) :])]
                return _Match(same_case or files, folded.removesuffix(suffix))
            if suffix == folded and (files := self._by_suffix.get(folded)):
                # Thousands of files may share a name. Two are enough to report the ambiguity.
                same_case = [file for file in files[:2] if file.name.endswith(path)]
                return _Match(same_case if len(files) == 2 and same_case else files[:2])
        return None


def _without_doubtful(matches: dict[str, _Match], folder_name: str) -> dict[str, list[File]]:
    """Returns the files of each match, unless other rows show that its dropped prefix matters.

    - cats/1.jpg and dogs/1.jpg are not both 1.jpg.
    - /old/sku7/main.jpg is not main.jpg if other rows put the folder at /old/.
    - /old/train/1.jpg is not in the folder val/ if other rows put that at /old/val/.
    """
    # Where the rows put the folder. Absolute and relative paths say nothing about each other.
    prefixes = {(match.prefix, bool(_ABSOLUTE.match(path))) for path, match in matches.items()}
    uses = {(match.files[0], match.prefix) for match in matches.values() if match.prefix}
    prefixes_per_file = Counter(file for file, _ in uses)

    def is_doubtful(path: str, match: _Match) -> bool:
        parents = {match.prefix.removesuffix(end) for end in _suffixes(match.prefix) if end}
        alternatives = parents | {f"{parent}{folder_name}/" for parent in parents}
        return prefixes_per_file[match.files[0]] > 1 or any(
            (prefix, bool(_ABSOLUTE.match(path))) in prefixes
            for prefix in alternatives - {match.prefix}
        )

    return {
        path: match.files
        for path, match in matches.items()
        if not (match.prefix and is_doubtful(path, match))
    }


def _suffixes(path: str) -> list[str]:
    """Returns a/b/c, b/c and c for a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _fold_case(name: str) -> str:
    """Returns the name in lower case and in one Unicode form, since macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).lower()
