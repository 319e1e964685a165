"""From a picture file to the square that CLIP sees. Building and evaluation share this."""

import io
import tempfile
import warnings

import numpy as np
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]  # height, width, RGB

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif", ".mpo")
MAX_PICTURE_BYTES = 256 * 10**6
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # the kernel of Pillow's BICUBIC

# Pillow refuses above 179 million pixels, which is our limit too; below it there is nothing to say.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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
    if _is_sliver(picture):
        return fit(picture, size)
    resized = picture.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def fit(picture: Image.Image, size: int) -> Pixels:
    """The same within a grey level or two, and six times as fast."""
    if _is_sliver(picture):
        side = min(picture.size)
        left, top = ((length - side) // 2 for length in picture.size)
        picture = picture.crop((left, top, left + side, top + side))
    (width, left), (height, top) = _resized_sides(picture, size)
    if min(picture.size) <= size:
        # Enlarging with a crop box, the resizer reads outside the picture when the box's first
        # pixel falls exactly on one of the picture's, as at 117x96.
        whole = _resized(picture, (width, height), None)
        return np.asarray(whole.crop((left, top, left + size, top + size)))
    across, down = picture.width / width, picture.height / height
    box_width = min(size * across, picture.width - left * across)
    box_height = min(size * down, picture.height - top * down)
    box = CropBox(left * across, top * down, box_width, box_height)
    return np.asarray(_resized(picture, (size, size), box))


def _resized(picture: Image.Image, size: tuple[int, int], box: CropBox | None) -> Image.Image:
    resized = Image.new("RGB", size, None)
    Resizer().resize_pil(picture, resized, ResizeOptions(_BICUBIC, crop_box=box))
    return resized


def _is_sliver(picture: Image.Image) -> bool:
    """Enlarged whole, it would fill the memory."""
    return max(picture.size) > 100 * min(picture.size)


def _resized_sides(picture: Image.Image, size: int) -> list[tuple[int, int]]:
    """Each side's length and the margin that the crop takes, rounded as torchvision does."""
    lengths = [int(size * side / min(picture.size)) for side in picture.size]
    return [(length, round((length - size) / 2)) for length in lengths]


def encode_stored(picture: Image.Image, size: int, quality: int) -> bytes:
    """A JPEG that CLIP cannot tell from the picture, so with no chroma subsampling or fast DCT."""
    pixels = fit(picture, size)
    if min(picture.size) >= size:
        return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="444", fastdct=False)
    # An enlarged picture is so smooth that CLIP notices the rounding to YCbCr, at any quality.
    # It stays RGB, at the quality that gives about the same size.
    with tempfile.TemporaryFile() as file:  # Pillow releases the GIL only for a real file
        Image.fromarray(pixels).save(file, "JPEG", quality=max(quality - 3, 1), keep_rgb=True)
        file.seek(0)
        return file.read()


def decode_stored(jpeg: bytes) -> Pixels:
    return simplejpeg.decode_jpeg(jpeg)
