from PIL import Image

from pipeline.synthetic.formats import pack
from schemas.io.folders import Folder, split_off_copies
from tests.support.helpers import encoded, write


def test_uncompressed_images_of_one_name_and_size_are_not_taken_for_copies(tmp_path):
    first, second = (encoded(Image.new("RGB", (9, 9), c), "BMP") for c in ("red", "blue"))
    write(tmp_path / "1.bmp", first)
    write(tmp_path / "day2.zip", pack(".zip", {"1.bmp": second}))
    write(tmp_path / "backup.zip", pack(".zip", {"1.bmp": first}))
    kept, copies = split_off_copies(Folder(str(tmp_path)).files)
    assert [file.read() for file in kept if file.basename == "1.bmp"] == [first, second]
    assert [file.name for file in copies] == [f"{tmp_path.name}/backup.zip/1.bmp"]
