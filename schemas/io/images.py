"""Turns an image file into the square that CLIP sees. The build and evaluation share this code.

`open_image` decodes a file to the RGB pixels that a viewer would show. `resize_and_crop` and
`resize_and_crop_exact` make CLIP's square of those. `encode_stored` makes a shard's JPEG.
"""

import io
import threading
import warnings
from functools import cache

import numpy as np
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from imagecodecs import jpeg_decode, jpeg_encode, png_decode, tiff_decode
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from xxhash import xxh3_64_intdigest

Pixels = NDArray[np.uint8]  # [height, width, 3], in RGB

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
READABLE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".png", ".apng", ".webp",
    ".gif", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm",
    ".pbm", ".pnm",
)  # fmt: skip
# These are reported as not supported. Pillow would open a camera's raw file as its thumbnail.
UNREADABLE_SUFFIXES = (
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw", ".psd",
    ".svg", ".eps", ".ico", ".jxl", ".tga", ".exr", ".hdr", ".dcm",
)  # fmt: skip
IMAGE_SUFFIXES = READABLE_SUFFIXES + UNREADABLE_SUFFIXES
MAX_IMAGE_BYTES = 256 * 10**6

# The brightest value at each bit depth that sensors and scanners use.
_FULL_SCALES = tuple(2.0**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 32))
_OUTLIER_SHARE = 0.002  # at each end of the values, such as hot pixels; they do not set the range
_TRANSPOSE_BY_ORIENTATION = {  # what turns an image with this EXIF orientation upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow refuses above 179 million pixels, which is our limit too. Its warning below that is noise.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """One image cannot be used. The message is a fixed reject reason, such as "image_corrupt"."""


def looks_like_image(name: str) -> bool:
    """Returns whether a file name has the suffix of an image, even of a kind that is not read."""
    return name.rstrip().lower().endswith(IMAGE_SUFFIXES)


def pixel_digest(image: Image.Image) -> int:
    """Returns a 64-bit hash of the pixels, which ignores the file's format and metadata."""
    return xxh3_64_intdigest(image.tobytes(), seed=image.width)


def open_image(data: bytes, upright: bool = True) -> Image.Image:
    """Decodes a file to RGB, as `to_display_rgb` describes. A faulty file raises BadImage."""
    if not 0 < len(data) <= MAX_IMAGE_BYTES:
        raise BadImage("image_too_large" if data else "image_empty")
    # "ftyp" marks the container that HEIC files use.
    formats = (*_PILLOW_FORMATS, _heif_format()) if data[4:8] == b"ftyp" else _PILLOW_FORMATS
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        image.decodermaxblock = len(data)  # decode in one call, and so wait for the GIL once
        return to_display_rgb(_rescale_16_bit_colour(image, data), upright)
    except UnidentifiedImageError as error:
        raise BadImage("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise BadImage("image_too_large") from error
    except MemoryError:
        raise
    except Exception as error:  # decoders raise a dozen kinds of error on damaged bytes
        raise BadImage("image_corrupt") from error


@cache
def _heif_format() -> str:
    """Registers the HEIC decoder with Pillow on first need, and returns the format's name."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


def _rescale_16_bit_colour(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Decodes a 16-bit colour PNG or TIFF again from all its bits. Returns other images as is.

    Pillow keeps only the high byte of such a file, so a 12-bit scan would be almost black.
    """
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return image
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    if 16 not in bits and not any(";16" in str(tile.args) for tile in image.tile):
        return image
    values = png_decode(data) if image.format == "PNG" else tiff_decode(data)
    if values.ndim != 3:
        return image
    if sorted(values.shape[:2]) != sorted(image.size):  # a planar TIFF: [channels, height, width]
        values = np.moveaxis(values, 0, 2)
    colour_channels = 1 if values.shape[2] == 2 else 3
    colour_and_alpha = np.dsplit(values, [colour_channels])  # each is scaled by its own range
    rescaled = Image.fromarray(np.dstack([_to_8_bits(x) for x in colour_and_alpha if x.size]))
    rescaled.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return rescaled


def to_display_rgb(image: Image.Image, upright: bool = True) -> Image.Image:
    """Returns the RGB image that a viewer shows: upright, 8 bits deep, transparency over white."""
    image.load()
    if upright:
        image = apply_exif_orientation(image)
    if image.mode.startswith(("I", "F")):  # deep grey, which convert() would clip to white or black
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Returns the image rotated and flipped as its EXIF orientation asks.

    Pillow's `exif_transpose` also rewrites the EXIF data, and fails on tags that cameras write.
    """
    transpose = _TRANSPOSE_BY_ORIENTATION.get(_orientation(image))
    if transpose is None:
        return image
    upright = image.transpose(transpose)
    upright.getexif()[ExifTags.Base.Orientation] = 1
    return upright


def _orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, in which 1 is upright."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # as in a viewer, damaged EXIF data does not cost the pixels
        return 1


def _to_8_bits(values: np.ndarray) -> NDArray[np.uint8]:
    """Scales values of any type to the range from 0 to 255.

    A file does not say how many of its bits are used. So white is the top of the narrowest usual
    range that holds the values: 1.0 for floats, or that of a bit depth. Values that are negative,
    or that would still look black, are stretched to fit.
    """
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    stride = (finite.size // 10**6) | 1  # an odd one that samples about a million values
    sample = finite.ravel()[::stride] if finite.size else [0]
    low, high = np.quantile(sample, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], method="nearest").tolist()
    black, high = min(low, 0), max(high, 0)
    full_scales = (1.0, *_FULL_SCALES) if values.dtype.kind == "f" else _FULL_SCALES
    white = next((scale for scale in full_scales if high <= scale), high)
    if black < 0 or 0 < high < white / 8:
        white = high
    scaled = (values.astype(np.float32).clip(black, white) - black) * (255 / (white - black))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # the kernel of Pillow's BICUBIC
_NUDGE = 1e-5  # in pixels; see `_fit_into_buffer`


def resize_and_crop_exact(image: Image.Image, size: int) -> Pixels:
    """Returns CLIP's bicubic resize and centre crop, [size, size, 3], exact to the last bit.

    Evaluation uses this one, so that its scores compare with published ones.
    """
    (width, left), (height, top) = _resized_sides(image, size)
    if max(width, height) > 100 * size:  # a sliver, which would fill the memory when enlarged
        return resize_and_crop(image, size)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def resize_and_crop(image: Image.Image, size: int) -> Pixels:
    """Returns what `resize_and_crop_exact` does within a grey level or two, eight times as fast.

    It resizes only the part of the image that the crop keeps, in one pass.
    """
    return _fit_into_buffer(image, size)[..., :3].copy()


class _ResizeBuffers(threading.local):
    """The memory that each thread reuses from one image to the next."""

    def __init__(self) -> None:
        self.resizer = Resizer()  # it keeps buffers of its own
        self.square = cache(_blank_square)


def _blank_square(size: int) -> tuple[Image.Image, Pixels]:
    """Returns an image and an array [size, size, 4] that share their memory."""
    pixels = np.empty((size, size, 4), np.uint8)
    square = Image.frombuffer("RGBA", (size, size), pixels)
    square.readonly = 0  # or a write would go to a copy
    return square, pixels


_buffers = _ResizeBuffers()


def _fit_into_buffer(image: Image.Image, size: int) -> Pixels:
    """Returns the resized crop as [size, size, 4], where the fourth channel is padding.

    The array is this thread's buffer, which the next call overwrites.
    """
    # For each axis, the start and the length of the crop, in the image's own pixels.
    # If the square's first or last pixel falls exactly on one of the image's, as at 117x96, the
    # resizer reads outside the image. The nudge rules that out and changes no value.
    (left, width), (top, height) = [
        (margin * side / resized + _NUDGE, size * side / resized - 2 * _NUDGE)
        for side, (resized, margin) in zip(image.size, _resized_sides(image, size), strict=True)
    ]
    square, pixels = _buffers.square(size)
    _buffers.resizer.resize_pil(
        image, square, ResizeOptions(_BICUBIC, crop_box=CropBox(left, top, width, height))
    )
    return pixels


def _resized_sides(image: Image.Image, size: int) -> list[tuple[int, int]]:
    """Returns (length after resizing, margin that the crop cuts off) for the width and the height.

    Both are rounded as torchvision does.
    """
    lengths = [int(size * side / min(image.size)) for side in image.size]
    return [(length, round((length - size) / 2)) for length in lengths]


def encode_stored(image: Image.Image, size: int, quality: int) -> bytes:
    """Returns the resized crop as the JPEG that a shard holds.

    CLIP should not be able to tell it from the original, so it has no chroma subsampling.
    """
    # An enlarged image is so smooth that CLIP notices the rounding to YCbCr, at any quality.
    # It stays RGB, at the quality that gives about the same size.
    is_enlarged = min(image.size) < size
    return bytes(
        jpeg_encode(
            _fit_into_buffer(image, size),
            level=max(quality - 3, 1) if is_enlarged else quality,
            colorspace="RGBA",
            outcolorspace="RGB" if is_enlarged else "YCbCr",
            subsampling="444",
        )
    )


def decode_stored(jpeg: bytes) -> Pixels:
    """Returns the pixels of a JPEG that `encode_stored` made."""
    return jpeg_decode(jpeg)


def load_stored(jpeg: bytes, size: int) -> Pixels:
    """Decodes an image from the shards into [size, size, 3] pixels, resizing it if need be."""
    pixels = decode_stored(jpeg)
    return pixels if len(pixels) == size else resize_and_crop(Image.fromarray(pixels), size)
