"""Finds each image's split and class, from <split>/<class>/ or <class>/ folders.

The split is the first folder that is named like one and holds class folders. So val/train/1.jpg is
a dev image of the class "train", and train/1.jpg beside bus/2.jpg is of that class too. A layout
that can be read in two ways is refused.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from posixpath import commonpath
from typing import NamedTuple

from schemas.errors import require
from schemas.io.files import ARCHIVE_SUFFIX, File
from schemas.splits import Split, parse_split
from trainer.tasks import imagenet

Paths = dict[File, list[str]]  # each image's folders, from some level down
Labels = dict[File, str | None]  # each image's class folder, if it has one


class SplitFolder(NamedTuple):
    path: list[str]
    parent: list[str]  # where other folders would be classes, if this one were
    images: Paths  # from below the split's folder


def find_class_folders(
    files: list[File], asked_split: str | None, named: Collection[str]
) -> tuple[dict[str, Labels], list[File]]:
    """Returns the labels of each split, and the images that lie beside the split folders.

    Without split folders, there is the one split "all". `named` are the folders that --class-names
    lists.
    """
    paths = _folders_of(files)
    # Level 0 is --data itself, which may be the folder of one split.
    splits = _find_splits(paths, first_level=1) or _find_splits(paths, first_level=0)
    outside = [file for file in files if not any(file in s.images for s in splits.values())]
    if not splits or _is_really_a_class(splits, {f: paths[f] for f in outside}, asked_split):
        return {"all": _labels_without_splits(paths, named)}, []
    return {name: _labels_in_split(split.images) for name, split in splits.items()}, outside


def _folders_of(files: list[File]) -> Paths:
    """Returns each image's folders. An archive counts as a folder, unless it only wraps one."""
    archives: dict[str, Paths] = defaultdict(dict)
    for file in files:
        if file.start is not None:
            archive, _, member = ARCHIVE_SUFFIX.split(file.name, 1)
            archives[archive][file] = member.split("/")[1:-1]
    loose_folders = {file.name.rpartition("/")[0] + "/" for file in files if file.start is None}
    names = {file: file.unpacked_name for file in files}
    for archive, members in archives.items():
        if _only_wraps(archive, members, loose_folders):
            names |= {file: file.name_beside_archive for file in members}
    return {file: name.split("/")[:-1] for file, name in names.items()}


def _only_wraps(archive: str, members: Paths, loose_folders: set[str]) -> bool:
    """Returns whether an archive holds just one folder of folders, as a download's parts do."""
    return (
        all(len(folders) > 1 for folders in members.values())
        and len({folders[0] for folders in members.values()}) == 1
        and not _split_named(archive.rpartition("/")[2])
        and not any(folder.startswith(f"{archive}/") for folder in loose_folders)
    )


@cache
def _split_named(folder: str) -> Split | None:
    return parse_split(re.sub(r"^ilsvrc2012_img_", "", folder.lower()))


def _find_splits(paths: Paths, first_level: int) -> dict[Split, SplitFolder]:
    """Finds the folders, at `first_level` or deeper, that are named as splits and hold folders."""
    splits: dict[Split, SplitFolder] = {}
    for file, folders in paths.items():
        levels = range(first_level, len(folders) - 1)
        level = next((level for level in levels if _split_named(folders[level])), None)
        if imagenet.is_flat(file) and (level is None or _split_named(folders[-1])):
            # Such images are dev's wherever they lie, and may have class folders beside them.
            path = folders if folders and _split_named(folders[-1]) else [*folders, "val"]
            if len(path) > first_level:
                splits.setdefault("dev", SplitFolder(path, folders, {})).images[file] = []
        elif level is not None and (name := _split_named(folders[level])):
            path = folders[: level + 1]
            split = splits.setdefault(name, SplitFolder(path, path[:-1], {}))
            require(
                split.path == path,
                f"{'/'.join(split.path)}/ and {'/'.join(path)}/ could each be the split {name}. "
                "Give --data a folder that holds just one.",
            )
            split.images[file] = folders[level + 1 :]
    return splits


def _is_really_a_class(
    splits: dict[Split, SplitFolder], outside: Paths, asked_split: str | None
) -> bool:
    """Returns whether a single split folder, such as train/ beside bus/, is meant as a class.

    The folders cannot tell, so --split must: "all" makes it a class.
    """
    if len(splits) > 1:
        return False
    ((name, split),) = splits.items()
    neighbours = [
        file.name
        for file, folders in outside.items()
        if len(folders) > len(split.parent)
        and folders[: len(split.parent)] == split.parent
        and not _split_named(folders[-1])
    ]
    if not neighbours:
        return False
    require(
        asked_split,
        f"{'/'.join(split.path)}/ could be a split, or a class beside that of {neighbours[0]}. "
        f"Choose with --split {name} or --split all.",
    )
    return asked_split == "all"


def _labels_in_split(paths: Paths) -> Labels:
    # An archive often adds a level: val.zip holds val/.
    while all(len(folders) > 1 and _split_named(folders[0]) for folders in paths.values()):
        paths = {file: folders[1:] for file, folders in paths.items()}
    return _top_folders(paths)


def _labels_without_splits(paths: Paths, named: Collection[str]) -> Labels:
    """Takes the first level with several folders for the classes, if each clearly is one."""
    while len({folders[0] for folders in paths.values() if folders}) == 1:
        paths = {file: folders[1:] for file, folders in paths.items()}
    image_folders: dict[str, set[str]] = defaultdict(set)  # by top folder
    for folders in filter(None, paths.values()):
        image_folders[folders[0]].add("/".join(folders))
    for name, subfolders in image_folders.items():
        has_images_at_top = commonpath(list(subfolders)) in subfolders
        require(
            name in named or has_images_at_top,
            f"{name}/ could be a class, or a folder of classes. Give it as --data, or list it in "
            "--class-names.",
        )
    splits = [name for name in image_folders if _split_named(name) and name not in named]
    require(len(splits) < 2, f"{' and '.join(splits)} are splits with no class folders in them.")
    return _top_folders(paths)


def _top_folders(paths: Paths) -> Labels:
    return {file: folders[0] if folders else None for file, folders in paths.items()}
