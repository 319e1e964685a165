"""Reads COCO Captions from the 2014 files, the 2017 files or Karpathy's file.

Each image becomes one record with all its captions, and each caption counts as one input row.
This is the source to copy for a new data set: see pipeline/sources/__init__.py.
"""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct

from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import (
    CaptionedImage,
    Plan,
    PlanContext,
    plan_pairs,
)
from schemas.errors import require
from schemas.image_ids import ids_of
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.io.karpathy import COCO_FILE, read_karpathy
from schemas.io.photo_sets import COCO
from schemas.runtime.console import describe_item
from schemas.runtime.hashing import stable_hash

SUBSETS = ("train2017", "val2017", "train2014", "val2014")  # the first that has an image counts


class ImageEntry(Struct):
    id: int
    flickr_url: str | None = None


class CaptionEntry(Struct):
    image_id: int
    caption: str | None = None


class CaptionsFile(Struct):
    images: list[ImageEntry]
    annotations: list[Raw]  # parsed one by one, so that a bad CaptionEntry costs only itself


def locate(context: PlanContext) -> list[File]:
    """Returns the annotation files, having checked that there are images too."""
    folder = context.folder("coco")
    annotation_files = folder.matching(rf"captions_(train|val)201[47]\.json|{COCO_FILE}")
    require(
        annotation_files,
        f"{folder.url} holds no captions: add annotations_trainval2017.zip, or dataset_coco.json.",
    )
    require(
        folder.matching(COCO.file_name),
        f"{folder.url} holds no COCO images: add train2017.zip, packed or unpacked.",
    )
    return annotation_files


def plan(context: PlanContext, _located: list[File]) -> Plan:
    """Selects the training images and their captions, and divides them into tasks."""
    stats = context.stats
    image_files = COCO.find(context.folder("coco"))
    eval_filter = EvalImageFilter(context)

    images = {}
    seen = set()  # the 2014 files, the 2017 files and Karpathy's list the same images
    flickr_ids: dict[int, int] = {}
    for file, texts_by_id in _read_captions(context.folder("coco"), stats, flickr_ids):
        for id, texts in texts_by_id.items():
            place = f"image {id}"
            public_ids = ids_of(coco=id, flickr=flickr_ids.get(id))
            if id in seen:
                stats.leave_out("repeated", len(texts))
            elif reason := eval_filter.reason(public_ids):
                stats.leave_out(reason, len(texts))
            elif id not in image_files:
                stats.reject(file.name, place, "image_missing", len(texts))
            else:
                cleaned = [stats.clean_caption(text, file.name, place) for text in texts]
                if captions := tuple(filter(None, cleaned)):  # a rejected caption is ""
                    images[id] = CaptionedImage(
                        f"coco:{id}", place, image_files[id], captions, public_ids
                    )
            seen.add(id)

    shuffled = sorted(images, key=lambda id: stable_hash(context.settings.seed, id))
    taken = shuffled[: context.settings.limit]  # as `plan_pairs` will
    stats.notes += eval_filter.overlap_notes(set(taken))
    context.preview(
        f"{len(taken):,} images with captions",
        (describe_item(images[id].captions, images[id].file.name) for id in taken),
    )
    return plan_pairs("coco", [images[id] for id in shuffled], context)


def _read_captions(
    folder: Folder, stats: SourceStats, flickr_ids: dict[int, int]
) -> Iterator[tuple[File, dict[int, list[str | None]]]]:
    """Yields each annotation file with its captions by image id. Also fills in `flickr_ids`."""
    for subset in SUBSETS:
        if file := folder.find(rf"captions_{subset}\.json"):
            content = file.read_json(CaptionsFile)
            for image in content.images:
                if match := re.search(r"/(\d{1,18})_\w+\.\w+$", image.flickr_url or ""):
                    flickr_ids[image.id] = int(match[1])
            stats.read += len(content.annotations)
            texts: dict[int, list[str | None]] = {}
            for position, raw in enumerate(content.annotations):
                if entry := parse_item(raw, CaptionEntry):
                    texts.setdefault(entry.image_id, []).append(entry.caption)
                else:
                    stats.reject(file.name, f"annotations[{position}]", "annotation_malformed")
            yield file, texts
    if file := folder.find(COCO_FILE):
        texts = {}
        for item in read_karpathy(file):
            stats.read += len(item.sentences)
            texts.setdefault(item.number, []).extend(sentence.raw for sentence in item.sentences)
        yield file, texts
