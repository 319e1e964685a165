"""The images that stay out of training: those of COCO's benchmarks, and those on --exclude."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from pipeline.planning.inputs import SourceInputs
from schemas.image_ids import ImageId
from schemas.io.files import parse_item
from schemas.io.folders import Folder
from schemas.io.karpathy import COCO_FILE, read_karpathy
from schemas.io.photo_sets import COCO


class _Image(Struct):
    id: int | None = None
    image_id: int | None = None
    coco_id: int | None = None


class _Images(Struct):
    images: list[_Image]


class EvalImageFilter:
    """It knows as much of the benchmarks as the user's files tell."""

    def __init__(self, inputs: SourceInputs) -> None:
        folder = inputs["coco"]
        self._val2017, self._val2014 = _ids_in(folder, "val2017"), _ids_in(folder, "val2014")
        self._karpathy = folder.find(COCO_FILE)
        coco = dict.fromkeys(self._val2017, "coco_val2017")
        if self._karpathy is None:  # Karpathy's val and test are somewhere in val2014
            coco = dict.fromkeys(self._val2014, "coco_val2014") | coco
        for image in read_karpathy(self._karpathy) if self._karpathy else ():
            if image.split != "train":
                self._val2014.add(image.number)
            if image.split in ("val", "test"):
                coco[image.number] = f"karpathy_{image.split}"
        self._reasons = dict.fromkeys([*inputs.excluded.ids, *_coco_twins(inputs)], "excluded")
        self._reasons |= {("coco", number): reason for number, reason in coco.items()}

    def reason(self, ids: list[ImageId]) -> str | None:
        """Why the image with these ids stays out, if it does."""
        return next((self._reasons[id] for id in ids if id in self._reasons), None)

    def overlaps(self, trained: set[int]) -> Iterator[str]:
        """Names the benchmarks that training on these images touches, or may."""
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


def _ids_in(folder: Folder, part: str) -> set[int]:
    if file := folder.find(rf"captions_{part}\.json"):
        return {image.id for image in file.read_json(_Images).images if image.id is not None}
    numbers = (COCO.number(file.basename) for file in folder.files if part in file.name)
    return {number for number in numbers if number is not None}


def _coco_twins(inputs: SourceInputs) -> Iterator[ImageId]:
    """An excluded Visual Genome image must not come back in as COCO's."""
    wanted = any(collection == "visual_genome" for collection, _ in inputs.excluded.ids)
    file = inputs["visual_genome"].find(r"image_data\.json") if wanted else None
    for raw in file.read_json(list[Raw]) if file else ():
        image = parse_item(raw, _Image)
        if (
            image
            and image.coco_id
            and ("visual_genome", image.image_id or image.id) in inputs.excluded.ids
        ):
            yield "coco", image.coco_id
