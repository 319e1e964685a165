"""Keeps the images of evaluation benchmarks, and those on --exclude, out of training."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from pipeline.planning.tasks import PlanContext
from schemas.image_ids import ImageId
from schemas.io.files import parse_item
from schemas.io.folders import Folder
from schemas.io.karpathy import COCO_FILE, read_karpathy
from schemas.io.photo_sets import COCO


class _ImageEntry(Struct):
    """An image in COCO's captions file, or in Visual Genome's image_data.json."""

    id: int | None = None
    image_id: int | None = None
    coco_id: int | None = None


class _CaptionsFile(Struct):
    images: list[_ImageEntry]


class EvalImageFilter:
    """Tells a source whose images have public ids which of them must not be trained on.

    Those are COCO's val2017 (which SugarCrepe uses), the val and test parts of Karpathy's split
    (COCO retrieval), and the ids on --exclude. It learns the benchmarks' ids from the files in
    --input's coco/ folder, so it knows only as much as those tell; `overlap_notes` names the gaps.
    """

    def __init__(self, context: PlanContext) -> None:
        folder = context.folder("coco")
        self._val2017 = _coco_ids(folder, "val2017")
        self._val2014 = _coco_ids(folder, "val2014")
        self._karpathy = folder.find(COCO_FILE)
        excluded = [*context.excluded.ids, *_excluded_coco_duplicates(context)]
        self._reasons = dict.fromkeys(excluded, "excluded")  # a later reason replaces an earlier
        if self._karpathy is None:  # Karpathy's val and test are somewhere in val2014
            self._reasons |= {("coco", number): "coco_val2014" for number in self._val2014}
        self._reasons |= {("coco", number): "coco_val2017" for number in self._val2017}
        for image in read_karpathy(self._karpathy) if self._karpathy else ():
            if image.split != "train":
                self._val2014.add(image.number)
            if image.split in ("val", "test"):
                self._reasons["coco", image.number] = f"karpathy_{image.split}"

    def reason(self, ids: list[ImageId]) -> str | None:
        """Returns why the image with these ids stays out, for `stats.leave_out`, or None."""
        return next((self._reasons[id] for id in ids if id in self._reasons), None)

    def overlap_notes(self, trained: set[int]) -> Iterator[str]:
        """Yields a note for each benchmark that training on these COCO ids touches, or may."""
        if shared := len(trained & self._val2014):
            yield f"Touches VQAv2 val: {shared:,} training images are in COCO val2014."
        if self._karpathy is None and self._val2014:
            yield (
                "Without coco/dataset_coco.json (Karpathy's split), all of val2014 stays out of "
                "training. Add that file to train on its 30,504 restval images."
            )
        if trained and not self._val2014:
            yield (
                "May touch COCO retrieval and VQAv2 val: add coco/dataset_coco.json (Karpathy's "
                "split) to keep its val and test images out."
            )
        if trained and not self._val2017:
            yield "May touch SugarCrepe: add COCO's captions_val2017.json to keep its images out."


def _coco_ids(folder: Folder, part: str) -> set[int]:
    """Returns the ids in a part such as "val2017", from its captions or else its image files."""
    if file := folder.find(rf"captions_{part}\.json"):
        return {image.id for image in file.read_json(_CaptionsFile).images if image.id is not None}
    numbers = (COCO.number(file.basename) for file in folder.files if part in file.name)
    return {number for number in numbers if number is not None}


def _excluded_coco_duplicates(context: PlanContext) -> list[ImageId]:
    """Returns the COCO ids of excluded Visual Genome images, which must not return as COCO's."""
    excluded = {id for collection, id in context.excluded.ids if collection == "visual_genome"}
    file = context.folder("visual_genome").find(r"image_data\.json") if excluded else None
    if file is None:
        return []
    images = (parse_item(raw, _ImageEntry) for raw in file.read_json(list[Raw]))
    return [
        ("coco", image.coco_id)
        for image in images
        if image and image.coco_id and (image.image_id or image.id) in excluded
    ]
