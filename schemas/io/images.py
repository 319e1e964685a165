"""From an image file to the square that CLIP sees. Building and evaluation share this."""

import io
import threading
import warnings
from functools import cache

import numpy as np
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from imagecodecs import jpeg8_decode, jpeg8_encode, png_decode, tiff_decode
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from xxhash import xxh3_64_intdigest

Pixels = NDArray[np.uint8]  # height, width, RGB

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
READABLE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".png", ".apng", ".webp",
    ".gif", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm",
    ".pbm", ".pnm",
)  # fmt: skip
# These are listed as not supported. Pillow would open a camera's raw file as its thumbnail.
UNREADABLE_SUFFIXES = (
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw", ".psd",
    ".svg", ".eps", ".ico", ".jxl", ".tga", ".exr", ".hdr", ".dcm",
)  # fmt: skip
SUFFIXES = READABLE_SUFFIXES + UNREADABLE_SUFFIXES
MAX_IMAGE_BYTES = 256 * 10**6
_NUDGE = 1e-5  # of a pixel
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # the kernel of Pillow's BICUBIC
_BIT_DEPTHS = (8, 10, 12, 14, 16, 24, 32)  # of sensors and scanners
_OUTLIERS = 0.002  # the share at each end, such as hot pixels, that does not set the range
_TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow refuses above 179 million pixels, which is our limit too; below it there is nothing to say.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.resizer = Resizer()  # it keeps its buffers between images
        self.square = cache(_blank_square)


def _blank_square(size: int) -> tuple[Image.Image, Pixels]:
    """An image and an array over the same memory, with a fourth byte to a pixel."""
    pixels = np.empty((size, size, 4), np.uint8)
    square = Image.frombuffer("RGBA", (size, size), pixels)
    square.readonly = 0  # or a write would go to a copy
    return square, pixels


_this_thread = _PerThread()


class BadImage(Exception):
    """Its message is a short fixed label, fit for counting."""


def looks_like_image(name: str) -> bool:
    return name.rstrip().lower().endswith(SUFFIXES)


def is_readable_image(name: str) -> bool:
    return name.rstrip().lower().endswith(READABLE_SUFFIXES)


def pixel_digest(image: Image.Image) -> int:
    """Equal for equal pixels, whatever the file's format and metadata."""
    return xxh3_64_intdigest(image.tobytes(), seed=image.width)


def open_image(data: bytes, upright: bool = True) -> Image.Image:
    """The image as a viewer shows it. Whatever the bytes are, it raises only BadImage."""
    if not 0 < len(data) <= MAX_IMAGE_BYTES:
        raise BadImage("image_too_large" if data else "image_empty")
    formats = (*FORMATS, _heif_format()) if data[4:8] == b"ftyp" else FORMATS
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        image.decodermaxblock = len(data)  # in one call, so with one wait for the GIL
        return as_shown(_with_low_bits(image, data), upright)
    except UnidentifiedImageError as error:
        raise BadImage("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise BadImage("image_too_large") from error
    except MemoryError:
        raise
    except Exception as error:  # decoders raise a dozen kinds on damaged bytes
        raise BadImage("image_corrupt") from error


@cache
def _heif_format() -> str:
    """Registers the HEIC decoder with Pillow, on first need."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


def _with_low_bits(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, so a 12-bit scan would be black."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return image
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    if 16 not in bits and not any(";16" in str(tile.args) for tile in image.tile):
        return image
    values = (png_decode if image.format == "PNG" else tiff_decode)(data)
    if values.ndim != 3:
        return image
    if sorted(values.shape[:2]) != sorted(image.size):  # its channels lie apart
        values = np.moveaxis(values, 0, 2)
    colours = 1 if values.shape[2] == 2 else 3  # any further channel is alpha
    parts = (part for part in (values[..., :colours], values[..., colours:]) if part.size)
    whole = Image.fromarray(np.dstack(list(map(_to_8_bits, parts))))
    whole.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return whole


def as_shown(image: Image.Image, upright: bool = True) -> Image.Image:
    """The RGB pixels that a viewer shows: upright, 8 bits deep, transparency over white."""
    image.load()
    if upright:
        image = turned_upright(image)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white or to black
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def turned_upright(image: Image.Image) -> Image.Image:
    """Pillow's own function also rewrites the EXIF data, and fails on tags that cameras write."""
    turn = _TO_UPRIGHT.get(_orientation(image))
    if turn is None:
        return image
    upright = image.transpose(turn)
    upright.getexif()[ExifTags.Base.Orientation] = 1
    return upright


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # as in a viewer, damaged EXIF data does not cost the pixels
        return 1


def _to_8_bits(values: np.ndarray) -> NDArray[np.uint8]:
    """Scales by the narrowest usual range that holds the values: 0 to 1, or a bit depth.

    A file does not say how many of its bits are used. Values that are negative, or that would
    still look black, are stretched to fit.
    """
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    sample = finite.ravel()[:: max(1, finite.size // 10**6) | 1] if finite.size else [0]
    low, high = np.quantile(sample, [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
    low, high = min(low, 0), max(high, 0)
    tops = [1.0] * (values.dtype.kind == "f") + [2.0**bits - 1 for bits in _BIT_DEPTHS]
    top = next((top for top in tops if high <= top), high)
    if low < 0 or 0 < high < top / 8:
        top = high
    scaled = (values.astype(np.float32).clip(low, top) - low) * (255 / (top - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def fit_exactly(image: Image.Image, size: int) -> Pixels:
    """CLIP's resize and centre crop, to the last bit: scores must compare with published ones."""
    (width, left), (height, top) = _resized_sides(image, size)
    if max(width, height) > 100 * size:  # a sliver, which would fill the memory when enlarged
        return fit(image, size)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def fit(image: Image.Image, size: int) -> Pixels:
    """The same within a grey level or two, in one pass over the square: eight times as fast."""
    return _fit_padded(image, size)[..., :3].copy()


def _fit_padded(image: Image.Image, size: int) -> Pixels:
    """In this thread's square, which the next call overwrites."""
    spans = []
    for side, (resized, margin) in zip(image.size, _resized_sides(image, size), strict=True):
        # If the square's first or last pixel falls exactly on one of the image's, as at 117x96,
        # the resizer reads outside the image. The nudge rules that out and changes no value.
        spans.append((margin * side / resized + _NUDGE, size * side / resized - 2 * _NUDGE))
    (left, width), (top, height) = spans
    square, pixels = _this_thread.square(size)
    options = ResizeOptions(_BICUBIC, crop_box=CropBox(left, top, width, height))
    _this_thread.resizer.resize_pil(image, square, options)
    return pixels


def _resized_sides(image: Image.Image, size: int) -> list[tuple[int, int]]:
    """Each side's length and the margin that the crop takes, rounded as torchvision does."""
    lengths = [int(size * side / min(image.size)) for side in image.size]
    return [(length, round((length - size) / 2)) for length in lengths]


def encode_stored(image: Image.Image, size: int, quality: int) -> bytes:
    """A JPEG that CLIP cannot tell from the image, so with no chroma subsampling."""
    colours = "YCbCr"
    if min(image.size) < size:
        # An enlarged image is so smooth that CLIP notices the rounding to YCbCr, at any quality.
        # It stays RGB, at the quality that gives about the same size.
        colours, quality = "RGB", max(quality - 3, 1)
    pixels = _fit_padded(image, size)
    return bytes(
        jpeg8_encode(pixels, quality, colorspace="RGBA", outcolorspace=colours, subsampling="444")
    )


def decode_stored(jpeg: bytes) -> Pixels:
    return jpeg8_decode(jpeg)
