"""Reads Karpathy and Fei-Fei's splits of COCO and Flickr30K, the standard ones for retrieval.

The retrieval task scores on them, and the build keeps their test images out of training.
"""

import re

from msgspec import Struct

from schemas.errors import require
from schemas.io.files import File

# Patterns for the names of the two files.
COCO_FILE = r"dataset_coco\.json"
FLICKR_FILE = r"dataset_flickr30k\.json"


class Sentence(Struct, gc=False):
    raw: str | None = None  # the caption, as it was written


class KarpathyImage(Struct):
    """One image of the file, with its captions."""

    filename: str
    split: str  # train, restval, val or test
    sentences: list[Sentence]

    @property
    def number(self) -> int:
        """Its COCO or Flickr id, which is the last number in its file name."""
        digits = re.findall(r"\d+", self.filename)
        require(digits, f"Karpathy's split lists '{self.filename}', which has no id in its name.")
        return int(digits[-1])


class _KarpathyFile(Struct):
    images: list[KarpathyImage]


def read_karpathy(file: File) -> list[KarpathyImage]:
    return file.read_json(_KarpathyFile).images
