"""Reads COCO Captions from the 2014 files, the 2017 files or Karpathy's file.

Each image becomes one record with all its captions, and each caption counts as one input row.
This is the source to copy for a new data set: see pipeline/sources/__init__.py.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct

from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.source_stats import SourceStats
from pipeline.planning.tasks import PlanContext, ShardTask, TaskContext, divide_into_tasks
from schemas.errors import require
from schemas.image_ids import ImageId, ids_of
from schemas.io.files import File, parse_item
from schemas.io.folders import Folder
from schemas.io.images import BadImage
from schemas.io.karpathy import COCO_FILE, read_karpathy
from schemas.io.photo_sets import COCO
from schemas.records import Record, pair_record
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


class CaptionedImage(NamedTuple):
    """What a task needs to make one record."""

    id: int
    public_ids: list[ImageId]  # in COCO and in Flickr
    file: File
    captions: tuple[str, ...]


def locate(inputs: SourceInputs) -> list[File]:
    """Returns the annotation files, having checked that there are images too."""
    folder = inputs["coco"]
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


def plan(context: PlanContext, _located: list[File]) -> Iterator[ShardTask]:
    """Selects the training images and their captions, and divides them into tasks."""
    stats = context.stats
    image_files = COCO.find(context.inputs["coco"])
    eval_filter = EvalImageFilter(context.inputs)

    images = []
    seen = set()  # the 2014 files, the 2017 files and Karpathy's list the same images
    flickr_ids: dict[int, int] = {}
    for file, texts_by_id in _read_captions(context.inputs["coco"], stats, flickr_ids):
        for id, texts in texts_by_id.items():
            public_ids = ids_of(coco=id, flickr=flickr_ids.get(id))
            if id in seen:
                stats.leave_out("repeated", len(texts))
            elif reason := eval_filter.reason(public_ids):
                stats.leave_out(reason, len(texts))
            elif id not in image_files:
                stats.reject(file.name, f"image {id}", "image_missing", len(texts))
            else:
                cleaned = [stats.clean_caption(text, file.name, f"image {id}") for text in texts]
                if captions := tuple(filter(None, cleaned)):  # a rejected caption is ""
                    images.append(CaptionedImage(id, public_ids, image_files[id], captions))
            seen.add(id)

    images.sort(key=lambda image: stable_hash(context.settings.seed, image.id))  # a shuffle
    if limit := context.settings.limit:
        stats.leave_out("over_limit", sum(len(image.captions) for image in images[limit:]))
        del images[limit:]

    stats.notes += eval_filter.overlap_notes({image.id for image in images})
    context.expect(len(images), len(images))  # records, images
    context.preview(
        f"{len(images):,} images with captions",
        (describe_item(image.captions, image.file.name) for image in images),
    )
    return divide_into_tasks("pairs", _produce, images, context.settings.images_per_shard)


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


def _produce(images: Sequence[CaptionedImage], context: TaskContext) -> Iterator[Record]:
    """Runs on a worker: resizes and encodes one task's images, and yields a record for each."""
    for image, stored in context.parallel_map(
        lambda image: context.encode_image_file(image.file), images
    ):
        if isinstance(stored, BadImage):
            context.stats.reject(
                image.file.name, f"image {image.id}", str(stored), rows=len(image.captions)
            )
        else:
            context.stats.trained_images += [*image.public_ids, stored.id]
            yield pair_record("coco", f"coco:{image.id}", stored.jpeg, image.captions)
