"""Validates and loads the image files of a task or a collection."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage, Pixels, open_image, resize_and_crop_exact
from trainer.engine.ranks import World
from trainer.model.queries import LazyImage


def check_images(
    files: Iterable[File], world: World
) -> tuple[dict[File, ImageId], dict[File, str]]:
    """Returns the hash of each valid image, and the fault of each other. Ranks share the work."""
    share = list(dict.fromkeys(files))[world.rank :: world.size]
    with ThreadPoolExecutor() as pool:
        checked = world.all_gather_object(list(zip(share, pool.map(_check, share), strict=True)))
    digests = {file: digest for file, digest in checked if not isinstance(digest, str)}
    return digests, {file: fault for file, fault in checked if isinstance(fault, str)}


def lazy_image(file: File) -> LazyImage:
    """Returns an image that is read when the model needs it, and resized as open_clip does."""
    return LazyImage(file, partial(_load, file))


def _check(file: File) -> ImageId | str:
    try:
        open_image(data := file.read_image())
    except BadImage as fault:
        return str(fault)
    return content_id(data)


def _load(file: File, size: int) -> Pixels:
    return resize_and_crop_exact(open_image(file.read()), size)
