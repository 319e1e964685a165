"""COCO Captions, from the 2014 files, the 2017 files or Karpathy's: one record an image."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct

from pipeline.output.source_stats import SourceStats
from pipeline.planning.eval_images import EvalImageFilter
from pipeline.planning.inputs import SourceInputs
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

PARTS = ("train2017", "val2017", "train2014", "val2014")


class ImageEntry(Struct):
    id: int
    flickr_url: str | None = None


class Caption(Struct):
    image_id: int
    caption: str | None = None


class Captions(Struct):
    images: list[ImageEntry]
    annotations: list[Raw]


class CaptionedImage(NamedTuple):
    id: int
    ids: list[ImageId]
    file: File
    captions: tuple[str, ...]


def locate(inputs: SourceInputs) -> list[File]:
    folder = inputs["coco"]
    pattern = rf"captions_(train|val)201[47]\.json|{COCO_FILE}"
    for wanted, description in (
        (pattern, "captions: add annotations_trainval2017.zip, or dataset_coco.json"),
        (COCO.file_name, "COCO images: add train2017.zip, packed or unpacked"),
    ):
        require(folder.matching(wanted), f"{folder.url} holds no {description}.")
    return folder.matching(pattern)


def plan(context: PlanContext, _: list[File]) -> Iterator[ShardTask]:
    folder, stats, settings = context.inputs["coco"], context.stats, context.settings
    files = COCO.find(folder)
    reserved = EvalImageFilter(context.inputs)

    images, seen, flickr_ids = [], set(), dict[int, int]()
    for file, captions_by_id in _captions(folder, stats, flickr_ids):
        for id, texts in captions_by_id.items():
            ids = ids_of(coco=id, flickr=flickr_ids.get(id))
            if id in seen:
                stats.leave_out("repeated", len(texts))
            elif reason := reserved.reason(ids):
                stats.leave_out(reason, len(texts))
            elif id not in files:
                stats.reject(file.name, f"image {id}", "image_missing", len(texts))
            elif captions := [
                c for t in texts if (c := stats.caption(t, file.name, f"image {id}"))
            ]:
                images.append(CaptionedImage(id, ids, files[id], tuple(captions)))
            seen.add(id)
    images.sort(key=lambda image: stable_hash(settings.seed, image.id))
    if settings.limit:
        stats.leave_out("over_limit", sum(len(p.captions) for p in images[settings.limit :]))
        del images[settings.limit :]
    stats.notes += reserved.overlaps({image.id for image in images})
    context.expect(len(images), len(images))
    shown = (describe_item(image.captions, image.file.name) for image in images)
    context.preview(f"{len(images):,} images with captions", shown)
    return divide_into_tasks("pairs", _produce, images, settings.images_per_shard)


def _captions(
    folder: Folder, stats: SourceStats, flickr_ids: dict[int, int]
) -> Iterator[tuple[File, dict[int, list[str | None]]]]:
    """Each annotation file with its captions by image. Fills `flickr_ids` as it goes."""
    captions: dict[int, list[str | None]]
    for part in PARTS:
        if file := folder.find(rf"captions_{part}\.json"):
            content, captions = file.read_json(Captions), {}
            for image in content.images:
                if match := re.search(r"/(\d{1,18})_\w+\.\w+$", image.flickr_url or ""):
                    flickr_ids[image.id] = int(match[1])
            stats.read += len(content.annotations)
            for position, raw in enumerate(content.annotations):
                if caption := parse_item(raw, Caption):
                    captions.setdefault(caption.image_id, []).append(caption.caption)
                else:
                    stats.reject(file.name, f"annotations[{position}]", "annotation_malformed")
            yield file, captions
    if file := folder.find(COCO_FILE):
        captions = {}
        for entry in read_karpathy(file):
            stats.read += len(entry.sentences)
            captions.setdefault(entry.number, []).extend(text.raw for text in entry.sentences)
        yield file, captions


def _produce(images: Sequence[CaptionedImage], context: TaskContext) -> Iterator[Record]:
    for image, stored in context.parallel_map(lambda image: context.store_file(image.file), images):
        if isinstance(stored, BadImage):
            rows = len(image.captions)
            context.stats.reject(image.file.name, f"image {image.id}", str(stored), rows)
        else:
            context.stats.trained_images += [*image.ids, stored.id]
            yield pair_record("coco", f"coco:{image.id}", stored.jpeg, image.captions)
