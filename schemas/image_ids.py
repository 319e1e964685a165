"""Ids by which one image is recognised in several data sets.

COCO, Flickr30K and Visual Genome share photos, so a test image of one can be a training image of
another. An image therefore has several ids: one for each public data set that is known to hold it,
and one from the bytes of its file.
"""

from hashlib import sha256

from schemas.io.files import File
from schemas.io.photo_sets import PHOTO_SETS

# A collection ("coco", "flickr", "visual_genome" or "sha256"), and the image's number in it.
ImageId = tuple[str, int]


def ids_of(**numbers: int | None) -> list[ImageId]:
    """Returns an id for each known number: `ids_of(coco=9, flickr=None)` is `[("coco", 9)]`."""
    return [(collection, number) for collection, number in numbers.items() if number is not None]


def content_id(data: bytes) -> ImageId:
    """Returns the id that an image file has under any name: the first 64 bits of its SHA-256."""
    return "sha256", int.from_bytes(sha256(data).digest()[:8], signed=True)


def ids_in_name(name: str) -> list[ImageId]:
    """Returns every id that this file name would stand for in a public data set."""
    return ids_of(**{photo_set.collection: photo_set.number(name) for photo_set in PHOTO_SETS})


def public_ids(file: File) -> list[ImageId]:
    """Returns the public ids of a user's file, if it is in an official folder or has COCO's prefix.

    A number alone proves nothing: a user's 20005.jpg is not Flickr's photo 20005.
    """
    official = {photo_set.collection for photo_set in PHOTO_SETS if photo_set.is_official(file)}
    return [
        (collection, number)
        for collection, number in ids_in_name(file.basename)
        if collection in official or file.basename.startswith("COCO_")
    ]
