import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import Base as Tag
from torchvision.transforms import CenterCrop, InterpolationMode, Resize

from schemas.io.images import BadImage, open_image, resize_and_crop, resize_and_crop_exact
from tests.support.helpers import encoded


@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from([48, 224]))
def test_resize_and_crop_matches_clips(width, height, size):
    noise = np.random.default_rng(width).integers(60, 200, (height // 6 + 1, width // 6 + 1, 3))
    image = Image.fromarray(noise.astype(np.uint8)).resize((width, height))
    expected = CenterCrop(size)(Resize(size, InterpolationMode.BICUBIC)(image))
    if max(width, height) <= 100 * min(width, height):
        assert np.abs(resize_and_crop(image, size).astype(int) - np.asarray(expected)).max() <= 2
        assert np.array_equal(resize_and_crop_exact(image, size), expected)


def test_fit_returns_a_copy_that_the_next_call_does_not_overwrite():
    white = resize_and_crop(Image.new("RGB", (9, 9), "white"), 16)
    resize_and_crop(Image.new("RGB", (9, 9), "black"), 16)
    assert (white == 255).all()


def test_fit_stays_within_the_image_at_every_small_size():
    """A resizer that reads outside it crashes, or lets in other pixels than these."""
    sizes = [(side + extra, side) for side in range(1, 460) for extra in (0, 1, 21, side // 3)]
    for size in [*sizes, *(size[::-1] for size in sizes), (60_000, 1)]:
        assert (resize_and_crop(Image.new("RGB", size, (77, 77, 77)), 224) == 77).all(), size


@pytest.mark.parametrize(
    ("image", "kind", "shown"),
    [
        (Image.fromarray(np.full((9, 9), 0x8000, np.uint16)), "PNG", (128, 128, 128)),
        (Image.fromarray(np.full((9, 9), 0x800, np.uint16)), "TIFF", (128, 128, 128)),
        (Image.fromarray(np.full((9, 9), 200, np.int32)), "TIFF", (200, 200, 200)),
        (Image.fromarray(np.full((9, 9), 0.5, np.float32)), "TIFF", (128, 128, 128)),
        (Image.fromarray(np.full((9, 9), 1.5, np.float32)), "TIFF", (255, 255, 255)),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("1", (9, 9), 1), "BMP", (255, 255, 255)),
    ],
)
def test_pixels_are_those_that_a_viewer_shows(image, kind, shown):
    assert np.allclose(resize_and_crop(open_image(encoded(image, kind)), 16), shown, atol=1)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"]), st.data())
def test_a_damaged_file_decodes_or_raises_bad_image(kind, data):
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    file = bytearray(encoded(Image.linear_gradient("L").resize((24, 16)), kind, exif=exif))
    file[data.draw(st.integers(0, min(len(file), 200) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert resize_and_crop(open_image(bytes(file)), 16).shape == (16, 16, 3)
    except BadImage as error:
        assert str(error) in ("not_an_image", "image_corrupt", "image_too_large")


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
@pytest.mark.parametrize("alpha", [(), (65535,)])
def test_twelve_bit_colour_in_a_sixteen_bit_file_is_not_black(encode, alpha):
    values = np.full((9, 9, 3 + len(alpha)), (4095, 2048, 0, *alpha), np.uint16)
    assert resize_and_crop(open_image(encode(values)), 16)[8, 8].tolist() == [255, 128, 0]


def test_an_outlier_or_an_unusual_layout_does_not_make_a_deep_image_black():
    with_hot_pixel = np.full((50, 40), 512, np.uint16)
    with_hot_pixel[0, 0] = 65535
    with_no_data_value = np.full((50, 40), 0.5, np.float32)
    with_no_data_value[0, 0] = 1e20
    planar = np.full((3, 50, 40), 2048, np.uint16)
    files = [
        encoded(Image.fromarray(with_hot_pixel), "PNG"),
        encoded(Image.fromarray(with_no_data_value), "TIFF"),
        imagecodecs.tiff_encode(planar, photometric="rgb", planarconfig="separate"),
    ]
    assert [resize_and_crop(open_image(file), 16)[8, 8].tolist() for file in files] == [
        [128] * 3
    ] * 3


@given(st.integers(0, 10**6))
@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_data_raises_nothing_but_bad_image(seed):
    exif = Image.Exif()
    exif.update(
        {
            Tag.Orientation: 6,
            Tag.Make: "maker",
            Tag.XResolution: 72.0,
            Tag.DateTime: "2020:01:01 00:00:00",
        }
    )
    data = bytearray(exif.tobytes())
    random = np.random.default_rng(seed)
    for position in random.integers(6, len(data), 3):  # after the 6 bytes that mark it as EXIF
        data[position] = random.integers(256)
    for kind in ("JPEG", "WEBP"):
        file = encoded(Image.new("RGB", (20, 10), "white"), kind, exif=bytes(data))
        try:
            assert resize_and_crop(open_image(file), 16).min() > 250
        except BadImage:
            assert kind == "JPEG"  # Pillow reads a JPEG's resolution from EXIF as it opens the file


def test_real_odd_images(real_data):
    paths = [path for path in (real_data / "odd_images").iterdir() if path.suffix != ".md"]
    shown = {
        path.name: resize_and_crop(open_image(path.read_bytes()), 64).astype(int) for path in paths
    }
    assert len(shown) == 32
    for orientation in range(2, 9):
        assert (
            np.abs(shown[f"hopper_orientation_{orientation}.jpg"] - shown["hopper.jpg"]).mean() < 5
        )
    assert np.abs(shown["Landscape_6.jpg"] - shown["Landscape_1.jpg"]).mean() < 5
    assert all(image.max() > 100 for image in shown.values())
    assert 60 < shown["basn0g16.png"].mean() < 200
    assert shown["transparent.webp"][0, 0].tolist() == [255, 255, 255]
