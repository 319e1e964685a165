"""Gives each image its split and its class, from <split>/<class>/ or <class>/ folders.

The split is the first folder that is named as one and holds class folders. So val/train/1.jpg is a
validation image of a train, and train/1.jpg beside bus/2.jpg is an image of one too.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from posixpath import commonpath
from typing import NamedTuple

from schemas.errors import require
from schemas.io.files import ARCHIVE_SUFFIX, File
from schemas.splits import parse_split
from trainer.tasks import imagenet

Paths = dict[File, list[str]]  # each image's folders, from some level down


class Placed(NamedTuple):
    by_split: dict[str, dict[File, str | None]]  # each image's class folder, if it has one
    outside: list[File]  # beside the split folders


def place_images(files: list[File], asked_split: str | None, named: Collection[str]) -> Placed:
    """Without split folders there is one split, "all". `named` are those of --class-names."""
    paths = _folders_of(files)
    splits, homes = _find_splits(paths, first_level=1)
    if not splits:  # --data may be the folder of one split
        splits, homes = _find_splits(paths, first_level=0)
    outside = [file for file in files if not any(file in group for group in splits.values())]
    if len(splits) == 1:
        (home,) = homes.values()
        rivals = [f for f in outside if len(paths[f]) >= len(home) and not _split(paths[f][-1])]
        rivals = [f for f in rivals if paths[f][: len(home) - 1] == home[:-1]]
        require(
            asked_split or not rivals,
            f"{'/'.join(home)}/ could be a split, or a class beside that of "
            f"{rivals and rivals[0].name}. Choose with --split {min(splits)} or --split all.",
        )
        splits = {} if rivals and asked_split == "all" else splits
    if splits:
        return Placed({name: _classes(group) for name, group in splits.items()}, outside)

    while len({folders[0] for folders in paths.values() if folders}) == 1:  # a wrapping folder
        paths = {file: folders[1:] for file, folders in paths.items()}
    _refuse_folders_of_classes(paths, named)
    return Placed({"all": {file: next(iter(f), None) for file, f in paths.items()}}, [])


def _folders_of(files: list[File]) -> Paths:
    """An archive counts as a folder, unless it only wraps one, as each part of a download does."""
    inside: dict[str, set[tuple[str, bool]]] = defaultdict(set)
    archives = {
        file: ARCHIVE_SUFFIX.split(file.name, 1) for file in files if file.start is not None
    }
    for archive, _, member in archives.values():
        inside[archive].add((member.split("/")[1], member.count("/") > 2))
    wrappers = {
        archive
        for archive, tops in inside.items()
        if len(tops) == 1 and min(tops)[1] and not _split(archive.rpartition("/")[2])
    }
    loose = {file.name.rpartition("/")[0] + "/" for file in files if file.start is None}
    wrappers = {name for name in wrappers if not any(f.startswith(f"{name}/") for f in loose)}
    wrapped = {file for file, (archive, _, _) in archives.items() if archive in wrappers}
    names = {f: f.name_beside_archive if f in wrapped else f.unpacked_name for f in files}
    return {file: name.split("/")[:-1] for file, name in names.items()}


@cache
def _split(folder: str) -> str | None:
    return parse_split(re.sub(r"^ilsvrc2012_img_", "", folder.lower()))


def _find_splits(paths: Paths, first_level: int) -> tuple[dict[str, Paths], dict[str, list[str]]]:
    """Each split's images with their folders below it, and the path of the split's own folder."""
    splits, homes, firsts = defaultdict[str, Paths](dict), dict[str, list[str]](), dict[str, File]()
    for file, folders in paths.items():
        level = next((n for n in range(first_level, len(folders) - 1) if _split(folders[n])), None)
        if imagenet.is_flat(file) and (level is None or _split(folders[-1])):
            splits["dev"][file] = []
            homes.setdefault("dev", [*folders, "val"])
        elif level is not None and (name := _split(folders[level])):
            home, first = (
                homes.setdefault(name, folders[: level + 1]),
                firsts.setdefault(name, file),
            )
            require(
                first is file or home == folders[: level + 1],
                f"{'/'.join(home)}/ and {'/'.join(folders[: level + 1])}/ could each be the split "
                f"{name}. Give --data a folder that holds just one.",
            )
            splits[name][file] = folders[level + 1 :]
    return dict(splits), homes


def _classes(paths: Paths) -> dict[File, str | None]:
    """An archive often adds a level: val.zip holds val/."""
    while all(len(folders) > 1 and _split(folders[0]) for folders in paths.values()):
        paths = {file: folders[1:] for file, folders in paths.items()}
    return {file: next(iter(folders), None) for file, folders in paths.items()}


def _refuse_folders_of_classes(paths: Paths, named: Collection[str]) -> None:
    below: dict[str, set[str]] = defaultdict(set)
    for folders in filter(None, paths.values()):
        below[folders[0]].add("/".join(folders))
    for name, subfolders in below.items():
        require(
            name in named or commonpath(list(subfolders)) in subfolders,  # images lie at its top
            f"{name}/ could be a class, or a folder of classes. Give it as --data, or list it in "
            "--class-names.",
        )
    splits = [name for name in below if _split(name) and name not in named]
    require(len(splits) < 2, f"{' and '.join(splits)} are splits with no class folders in them.")
