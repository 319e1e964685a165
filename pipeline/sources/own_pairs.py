"""Reads --pairs, a user's own images with captions.

A folder or a tar is img2dataset's output, a .json file is laid out as COCO's captions, and any
other file is a table. Of the last two, each image becomes one record with all its captions, and
each caption counts as one input row.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Raw, Struct

from pipeline.config import PAIRS
from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.named_images import excluded_paths, find_named_images, pixel_digests
from pipeline.planning.tasks import CaptionedImage, Plan, PlanContext, plan_pairs
from pipeline.sources.img2dataset import locate_shards, plan_shards
from schemas.errors import require
from schemas.image_ids import public_ids
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.io.images import looks_like_image
from schemas.io.tables import IMAGE_TEXT_COLUMNS, Table
from schemas.runtime.cli import check_columns_flag
from schemas.runtime.console import describe_item
from schemas.runtime.hashing import stable_hash
from schemas.splits import Split, parse_split


class Caption(NamedTuple):
    """A well-formed row of a table or of a JSON file."""

    place: str
    image_path: str
    text: str | None
    split: Split = "train"


class ImageEntry(Struct):
    id: int | str
    file_name: str


class CaptionEntry(Struct):
    image_id: int | str
    caption: str | None = None


class CaptionsFile(Struct):
    images: list[ImageEntry]
    annotations: list[Raw]  # parsed one by one, so that a bad CaptionEntry costs only itself


def locate(context: PlanContext) -> list[File]:
    """Returns the file of captions, or img2dataset's first shard. Refuses unused flags."""
    options = context.own_data
    file = _captions_file(context)
    require(file or not options.wordnet, "--wordnet needs --pairs as a table or a JSON file.")
    if not options.graph:  # which would use both flags
        is_table = file and not _is_json(file)
        require(is_table or not options.columns, "--columns would be ignored: --pairs is no table.")
        require(file or not options.images, "--images would be ignored: --pairs holds its images.")
        check_columns_flag(options.columns, list(IMAGE_TEXT_COLUMNS))
    return [file] if file else locate_shards(_folder(context), _no_shards_advice)


def plan(context: PlanContext, _located: list[File]) -> Plan:
    """Selects the training images and their captions, and divides them into tasks."""
    file = _captions_file(context)
    if file is None:
        return plan_shards(PAIRS, _folder(context), context)
    captions = list(_read_json(file, context) if _is_json(file) else _read_table(file, context))
    images = list(_training_images(captions, file, context))
    images.sort(key=lambda image: stable_hash(context.settings.seed, image.id))  # a shuffle
    taken = images[: context.settings.limit]  # as `plan_pairs` will
    context.preview(
        f"{len(taken):,} images with captions",
        (describe_item(image.captions, image.file.name) for image in taken),
    )
    return plan_pairs(PAIRS, images, context)


def _folder(context: PlanContext) -> Folder:
    return context.folder_at(context.own_data.pairs or "")


def _captions_file(context: PlanContext) -> File | None:
    """Returns the table or the JSON file that --pairs names, or None for img2dataset's output."""
    file = _folder(context).only_file
    return None if file is None or file.name.lower().endswith(".tar") else file


def _is_json(file: File) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(".json")


def _no_shards_advice(folder: Folder) -> str:
    return (
        f"{folder.url} holds no training output of img2dataset. "
        "For a table or a JSON file of captions, give --pairs that file itself."
    )


def _read_table(file: File, context: PlanContext) -> Iterator[Caption]:
    flag = () if context.own_data.graph else context.own_data.columns
    table = Table(file, IMAGE_TEXT_COLUMNS, ("image", "text"), flag)
    for place, cells, fault in table:
        context.stats.read += 1
        split = parse_split(cells.get("split", "train"))
        if fault:
            context.stats.reject(file.name, place, "row_malformed")
        elif not split:
            context.stats.reject(file.name, place, "split_unknown")
        elif not cells["image"]:
            context.stats.reject(file.name, place, "cell_empty")
        else:
            yield Caption(place, cells["image"], cells["text"], split)
    context.input_report.append(table.input_report())


def _read_json(file: File, context: PlanContext) -> Iterator[Caption]:
    content = file.read_json(CaptionsFile)
    paths: dict[str, str] = {}  # by id, as text: 7 and "7" are one image
    for image in content.images:
        first = paths.setdefault(str(image.id), image.file_name)
        require(
            first == image.file_name,
            f"{file.name} gives the id {image.id} to both {first} and {image.file_name}.",
        )
    context.stats.read += len(content.annotations)
    for position, raw in enumerate(content.annotations):
        place = f"annotations[{position}]"
        if not (entry := parse_item(raw, CaptionEntry)):
            context.stats.reject(file.name, place, "annotation_malformed")
        elif path := paths.get(str(entry.image_id)):
            yield Caption(place, path, entry.caption)
        else:
            context.stats.reject(file.name, place, "image_id_unknown")


def _training_images(
    captions: list[Caption], table: File, context: PlanContext
) -> Iterator[CaptionedImage]:
    """Groups the captions by their image's file, and accounts for those that must not train."""
    stats = context.stats
    files = find_named_images({caption.image_path for caption in captions}, table, context)
    digests = pixel_digests(files) if any(context.excluded) else {}
    excluded = {files[path] for path in excluded_paths(files, digests, context)}
    eval_filter = EvalImageFilter(context) if context.root else None
    by_file: dict[File, list[Caption]] = defaultdict(list)
    for caption in captions:
        by_file[files[caption.image_path]].append(caption)

    for file, rows in by_file.items():
        ids = public_ids(file)
        if file in excluded:
            stats.leave_out("excluded", len(rows))
        elif any(row.split != "train" for row in rows):
            stats.leave_out("image_in_dev_or_test", len(rows))
        elif eval_filter and (reason := eval_filter.reason(ids)):
            stats.leave_out(reason, len(rows))
        elif texts := tuple(filter(None, (_clean(row, table, context) for row in rows))):
            place = f"{table.name}, {rows[0].place}"
            yield CaptionedImage(f"{PAIRS}:{file.name}", place, file, texts, ids)


def _clean(caption: Caption, table: File, context: PlanContext) -> str:
    """Returns the caption's text with its white space normalized, or rejects it and returns ""."""
    if caption.text and looks_like_image(caption.text):
        context.stats.reject(table.name, caption.place, "text_is_file_name")
        return ""
    return context.stats.clean_caption(caption.text, table.name, caption.place)
