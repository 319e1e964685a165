"""COCO Captions, from the 2014 files, the 2017 files or Karpathy's: one record a picture."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct

from pipeline.files import File, parse_item
from pipeline.inputs import Folder
from pipeline.ledger import Ledger
from pipeline.tasks import Planning, Task, Workshop, divide
from schemas.errors import require
from schemas.hashing import stable_hash
from schemas.pictures import BadPicture
from schemas.records import Record, pair_record

PICTURE = r"(?:COCO_\w+_)?(\d{12})\.(?:jpe?g|png)"
KARPATHY = r"dataset_coco\.json"
PARTS = ("train2017", "val2017", "train2014", "val2014")


class Image(Struct):
    id: int
    flickr_url: str | None = None


class Images(Struct):
    images: list[Image]


class Caption(Struct):
    image_id: int
    caption: str | None = None


class Captions(Images):
    annotations: list[Raw]


class Sentence(Struct):
    raw: str | None = None


class KarpathyImage(Struct):
    cocoid: int
    split: str
    sentences: list[Sentence]


class Karpathy(Struct):
    images: list[KarpathyImage]


class Picture(NamedTuple):
    id: int
    flickr_id: int | None
    file: File
    captions: tuple[str, ...]


def plan(planning: Planning) -> Iterator[Task]:
    folder, ledger, settings = planning.inputs["coco"], planning.ledger, planning.settings
    folder.need(
        rf"captions_(train|val)201[47]\.json|{KARPATHY}",
        "captions: add annotations_trainval2017.zip, the same for 2014, or dataset_coco.json",
    )
    files = folder.numbered(PICTURE)
    require(files, f"{folder.url} holds no COCO pictures: add train2017.zip, packed or unpacked.")
    reserved = Benchmarks(folder)

    pictures, seen, flickr_ids = [], set(), dict[int, int]()
    for file, captions_by_id in _captions(folder, ledger, flickr_ids):
        for id, texts in captions_by_id.items():
            if id in seen:
                ledger.leave_out("repeated", len(texts))
            elif id in reserved.reasons:
                ledger.leave_out(reserved.reasons[id], len(texts))
            elif id not in files:
                ledger.reject(file.name, f"image {id}", "image_missing", len(texts))
            elif captions := [
                c for t in texts if (c := ledger.caption(t, file.name, f"image {id}"))
            ]:
                pictures.append(Picture(id, flickr_ids.get(id), files[id], tuple(captions)))
            seen.add(id)
    ledger.notes += reserved.overlaps({picture.id for picture in pictures})
    pictures.sort(key=lambda picture: stable_hash(settings.seed, picture.id))
    return divide("pairs", _produce, pictures, settings.images_per_shard)


class Benchmarks:
    """The COCO pictures that benchmarks score, as far as the user's files tell."""

    def __init__(self, folder: Folder) -> None:
        self._val2017 = _ids_in(folder, "val2017")
        self._val2014 = _ids_in(folder, "val2014")
        self._karpathy = folder.find(KARPATHY)
        self.reasons = dict.fromkeys(self._val2017, "coco_val2017")
        if self._karpathy is None:  # Karpathy's val and test are somewhere in val2014
            self.reasons = dict.fromkeys(self._val2014, "coco_val2014") | self.reasons
            return
        for image in self._karpathy.read_json(Karpathy).images:
            if image.split != "train":
                self._val2014.add(image.cocoid)
            if image.split in ("val", "test"):
                self.reasons[image.cocoid] = f"karpathy_{image.split}"

    def overlaps(self, trained: set[int]) -> Iterator[str]:
        """Names the benchmarks that training on these pictures touches, or may."""
        if shared := len(trained & self._val2014):
            yield f"Touches VQAv2 val: {shared:,} training pictures are in COCO val2014."
        if self._karpathy is None and self._val2014:
            yield (
                "Without coco/dataset_coco.json (Karpathy's split), all of val2014 stays out of "
                "training. Add that file to train on its 30,504 restval pictures."
            )
        if trained and not self._val2014:
            yield (
                "May touch COCO retrieval and VQAv2 val: add coco/dataset_coco.json (Karpathy's "
                "split) to keep its val and test pictures out."
            )
        if trained and not self._val2017:
            yield "May touch SugarCrepe: add COCO's captions_val2017.json to keep its pictures out."


def _ids_in(folder: Folder, part: str) -> set[int]:
    if file := folder.find(rf"captions_{part}\.json"):
        return {image.id for image in file.read_json(Images).images}
    names = (re.fullmatch(PICTURE, file.basename) for file in folder.files if part in file.name)
    return {int(name[1]) for name in names if name}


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
    if file := folder.find(KARPATHY):
        captions = {}
        for entry in file.read_json(Karpathy).images:
            ledger.read += len(entry.sentences)
            captions.setdefault(entry.cocoid, []).extend(text.raw for text in entry.sentences)
        yield file, captions


def _produce(pictures: Sequence[Picture], shop: Workshop) -> Iterator[Record]:
    for picture, stored in shop.parallel(lambda picture: shop.store_file(picture.file), pictures):
        if isinstance(stored, BadPicture):
            rows = len(picture.captions)
            shop.ledger.reject(picture.file.name, f"image {picture.id}", str(stored), rows)
        else:
            shop.ledger.trained_on(coco=picture.id, flickr=picture.flickr_id)
            yield pair_record("coco", f"coco:{picture.id}", stored, picture.captions)
