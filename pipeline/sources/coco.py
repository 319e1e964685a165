"""COCO Captions, from the 2014 files, the 2017 files or Karpathy's: one record a picture."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct

from pipeline.inputs import Inputs
from pipeline.ledger import Ledger
from pipeline.reserved import Reserved
from pipeline.tasks import Planning, Task, Workshop, divide
from schemas.console import in_words
from schemas.errors import require
from schemas.files import File, parse_item
from schemas.folders import Folder
from schemas.hashing import stable_hash
from schemas.karpathy import COCO_FILE, read_karpathy
from schemas.photo_sets import COCO
from schemas.picture_ids import PictureId, ids_of
from schemas.pictures import BadPicture
from schemas.records import Record, pair_record

PARTS = ("train2017", "val2017", "train2014", "val2014")


class Image(Struct):
    id: int
    flickr_url: str | None = None


class Caption(Struct):
    image_id: int
    caption: str | None = None


class Captions(Struct):
    images: list[Image]
    annotations: list[Raw]


class Picture(NamedTuple):
    id: int
    ids: list[PictureId]
    file: File
    captions: tuple[str, ...]


def locate(inputs: Inputs) -> list[File]:
    folder = inputs["coco"]
    pattern = rf"captions_(train|val)201[47]\.json|{COCO_FILE}"
    for wanted, description in (
        (pattern, "captions: add annotations_trainval2017.zip, or dataset_coco.json"),
        (COCO.file_name, "COCO pictures: add train2017.zip, packed or unpacked"),
    ):
        require(folder.matching(wanted), f"{folder.url} holds no {description}.")
    return folder.matching(pattern)


def plan(planning: Planning, _: list[File]) -> Iterator[Task]:
    folder, ledger, settings = planning.inputs["coco"], planning.ledger, planning.settings
    files = COCO.find(folder)
    reserved = Reserved(planning.inputs)

    pictures, seen, flickr_ids = [], set(), dict[int, int]()
    for file, captions_by_id in _captions(folder, ledger, flickr_ids):
        for id, texts in captions_by_id.items():
            ids = ids_of(coco=id, flickr=flickr_ids.get(id))
            if id in seen:
                ledger.leave_out("repeated", len(texts))
            elif reason := reserved.reason(ids):
                ledger.leave_out(reason, len(texts))
            elif id not in files:
                ledger.reject(file.name, f"image {id}", "image_missing", len(texts))
            elif captions := [
                c for t in texts if (c := ledger.caption(t, file.name, f"image {id}"))
            ]:
                pictures.append(Picture(id, ids, files[id], tuple(captions)))
            seen.add(id)
    pictures.sort(key=lambda picture: stable_hash(settings.seed, picture.id))
    if settings.limit:
        ledger.leave_out("over_limit", sum(len(p.captions) for p in pictures[settings.limit :]))
        del pictures[settings.limit :]
    ledger.notes += reserved.overlaps({picture.id for picture in pictures})
    planning.expect(len(pictures), len(pictures))
    shown = (in_words(picture.captions, picture.file.name) for picture in pictures)
    planning.preview(f"{len(pictures):,} images with captions", shown)
    return divide("pairs", _produce, pictures, settings.images_per_shard)


def _captions(
    folder: Folder, ledger: Ledger, flickr_ids: dict[int, int]
) -> Iterator[tuple[File, dict[int, list[str | None]]]]:
    """Each annotation file with its captions by picture. Fills `flickr_ids` as it goes."""
    captions: dict[int, list[str | None]]
    for part in PARTS:
        if file := folder.find(rf"captions_{part}\.json"):
            content, captions = file.read_json(Captions), {}
            for image in content.images:
                if match := re.search(r"/(\d{1,18})_\w+\.\w+$", image.flickr_url or ""):
                    flickr_ids[image.id] = int(match[1])
            ledger.read += len(content.annotations)
            for position, raw in enumerate(content.annotations):
                if caption := parse_item(raw, Caption):
                    captions.setdefault(caption.image_id, []).append(caption.caption)
                else:
                    ledger.reject(file.name, f"annotations[{position}]", "annotation_malformed")
            yield file, captions
    if file := folder.find(COCO_FILE):
        captions = {}
        for entry in read_karpathy(file):
            ledger.read += len(entry.sentences)
            captions.setdefault(entry.number, []).extend(text.raw for text in entry.sentences)
        yield file, captions


def _produce(pictures: Sequence[Picture], shop: Workshop) -> Iterator[Record]:
    for picture, stored in shop.parallel(lambda picture: shop.store_file(picture.file), pictures):
        if isinstance(stored, BadPicture):
            rows = len(picture.captions)
            shop.ledger.reject(picture.file.name, f"image {picture.id}", str(stored), rows)
        else:
            shop.ledger.trained_pictures += [*picture.ids, stored.id]
            yield pair_record("coco", f"coco:{picture.id}", stored.jpeg, picture.captions)
