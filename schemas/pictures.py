"""From a picture file to the square that CLIP sees. Building and evaluation share this."""

import io
import threading
import warnings
from functools import cache

import numpy as np
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from imagecodecs import jpeg8_decode, jpeg8_encode
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]  # height, width, RGB

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif", ".mpo")
MAX_PICTURE_BYTES = 256 * 10**6
_NUDGE = 1e-5  # of a pixel
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # the kernel of Pillow's BICUBIC

# Pillow refuses above 179 million pixels, which is our limit too; below it there is nothing to say.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.resizer = Resizer()  # it keeps its buffers between pictures
        self.square = cache(_blank_square)


def _blank_square(size: int) -> tuple[Image.Image, Pixels]:
    """A picture and an array over the same memory, with a fourth byte to a pixel."""
    pixels = np.empty((size, size, 4), np.uint8)
    square = Image.frombuffer("RGBA", (size, size), pixels)
    square.readonly = 0  # or a write would go to a copy
    return square, pixels


_this_thread = _PerThread()


class BadPicture(Exception):
    """Its message is a short fixed label, fit for counting."""


def open_picture(data: bytes, upright: bool = True) -> Image.Image:
    if not 0 < len(data) <= MAX_PICTURE_BYTES:
        raise BadPicture("image_too_large" if data else "image_empty")
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        picture.decodermaxblock = len(data)  # in one call, so with one wait for the GIL
        return as_shown(picture, upright)
    except UnidentifiedImageError as error:
        raise BadPicture("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise BadPicture("image_too_large") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise BadPicture("image_corrupt") from error


def as_shown(picture: Image.Image, upright: bool = True) -> Image.Image:
    """The RGB pixels that a viewer shows: upright, 8 bits deep, transparency over white."""
    picture.load()
    if upright and picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # convert() would clip 16-bit grey to white
        picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def fit_exactly(picture: Image.Image, size: int) -> Pixels:
    """CLIP's resize and centre crop, to the last bit: scores must compare with published ones."""
    (width, left), (height, top) = _resized_sides(picture, size)
    if max(width, height) > 100 * size:  # a sliver, which would fill the memory when enlarged
        return fit(picture, size)
    resized = picture.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def fit(picture: Image.Image, size: int) -> Pixels:
    """The same within a grey level or two, in one pass over the square: eight times as fast."""
    return _fit_padded(picture, size)[..., :3].copy()


def _fit_padded(picture: Image.Image, size: int) -> Pixels:
    """In this thread's square, which the next call overwrites."""
    spans = []
    for side, (resized, margin) in zip(picture.size, _resized_sides(picture, size), strict=True):
        # If the square's first or last pixel falls exactly on one of the picture's, as at 117x96,
        # the resizer reads outside the picture. The nudge rules that out and changes no value.
        spans.append((margin * side / resized + _NUDGE, size * side / resized - 2 * _NUDGE))
    (left, width), (top, height) = spans
    square, pixels = _this_thread.square(size)
    options = ResizeOptions(_BICUBIC, crop_box=CropBox(left, top, width, height))
    _this_thread.resizer.resize_pil(picture, square, options)
    return pixels


def _resized_sides(picture: Image.Image, size: int) -> list[tuple[int, int]]:
    """Each side's length and the margin that the crop takes, rounded as torchvision does."""
    lengths = [int(size * side / min(picture.size)) for side in picture.size]
    return [(length, round((length - size) / 2)) for length in lengths]


def encode_stored(picture: Image.Image, size: int, quality: int) -> bytes:
    """A JPEG that CLIP cannot tell from the picture, so with no chroma subsampling."""
    colours = "YCbCr"
    if min(picture.size) < size:
        # An enlarged picture is so smooth that CLIP notices the rounding to YCbCr, at any quality.
        # It stays RGB, at the quality that gives about the same size.
        colours, quality = "RGB", max(quality - 3, 1)
    pixels = _fit_padded(picture, size)
    return bytes(
        jpeg8_encode(pixels, quality, colorspace="RGBA", outcolorspace=colours, subsampling="444")
    )


def decode_stored(jpeg: bytes) -> Pixels:
    return jpeg8_decode(jpeg)
