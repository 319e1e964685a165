"""Karpathy and Fei-Fei's splits of COCO and Flickr30K. The build and retrieval both read them."""

import re

from msgspec import Struct

from schemas.errors import require
from schemas.io.files import File

COCO_FILE, FLICKR_FILE = r"dataset_coco\.json", r"dataset_flickr30k\.json"


class Sentence(Struct, gc=False):
    raw: str | None = None


class KarpathyImage(Struct):
    filename: str
    split: str  # train, restval, val or test
    sentences: list[Sentence]

    @property
    def number(self) -> int:
        """Its COCO or Flickr id."""
        digits = re.findall(r"\d+", self.filename)
        require(digits, f"Karpathy's split lists '{self.filename}', which has no id in its name.")
        return int(digits[-1])


class _Karpathy(Struct):
    images: list[KarpathyImage]


def read_karpathy(file: File) -> list[KarpathyImage]:
    return file.read_json(_Karpathy).images
