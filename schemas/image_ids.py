"""Names for images that hold across data sets, so that a test image is known in training."""

from hashlib import sha256

from schemas.io.files import File
from schemas.io.photo_sets import PHOTO_SETS

ImageId = tuple[str, int]  # a collection, and the number in it


def ids_of(**numbers: int | None) -> list[ImageId]:
    return [(collection, number) for collection, number in numbers.items() if number is not None]


def content_id(data: bytes) -> ImageId:
    """Finds an image's file again under any name."""
    return "sha256", int.from_bytes(sha256(data).digest()[:8], signed=True)


def ids_in_name(name: str) -> list[ImageId]:
    """All that a file's name could stand for, if it is a public data set's."""
    return ids_of(**{photos.collection: photos.number(name) for photos in PHOTO_SETS})


def public_ids(file: File) -> list[ImageId]:
    """The id that a user's file shows by its official folder, or by COCO's prefix.

    A number alone proves nothing: a user's 20005.jpg is not Flickr's photo 20005.
    """
    official = {photos.collection for photos in PHOTO_SETS if photos.is_official(file)}
    is_named = file.basename.startswith("COCO_")
    return [id for id in ids_in_name(file.basename) if is_named or id[0] in official]
