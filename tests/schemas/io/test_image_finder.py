from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.image_finder import find_images
from tests.support.helpers import photo, photos, write


def find_with_images_flag(cells, folder):
    """Returns the bytes of each cell's image, or the message that says why there is none."""
    results = find_images(cells, str(folder), lambda: Folder(str(folder)), has_images_flag=True)
    return [result.read() if isinstance(result, File) else result for result in results.values()]


def test_a_prefix_is_not_dropped_if_other_rows_show_that_it_matters(tmp_path):
    photos(tmp_path, "sku1/main.png", "main.png", "1.png", "A.png", "a.png")
    cells = ["/old/sku1/main.png", "/old/sku7/main.png", "D:/cats/1.png", "D:/dogs/1.png", "a.png"]
    assert find_with_images_flag(cells, tmp_path) == [
        photo(0),
        "the image /old/sku7/main.png is missing",
        "the image D:/cats/1.png is missing",
        "the image D:/dogs/1.png is missing",
        photo(4),
    ]


def test_a_path_into_another_split_and_a_hidden_thumbnail_match_nothing(tmp_path):
    folder = photos(tmp_path / "val", "1.png", "2.png", "img/a.png", "img/.thumbnails/a.png")
    cells = ["/old/train/1.png", "/old/val/2.png", "a.png"]
    assert find_with_images_flag(cells, folder) == [
        "the image /old/train/1.png is missing",
        photo(1),
        photo(2),
    ]


def test_the_folder_is_not_listed_for_absolute_paths(tmp_path):
    image = write(tmp_path / "photos/a.jpg", "x")
    listings = []

    def find(*cells):
        files = find_images(cells, str(tmp_path), list_folder, has_images_flag=False)
        return [file.read() for file in files.values()]

    def list_folder():
        listings.append(1)
        return Folder(str(tmp_path))

    assert find(str(image)) == [b"x"] and not listings
    assert find("a.jpg", "photos\\A.JPG") == [b"x", b"x"] and listings
