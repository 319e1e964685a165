"""Visual Genome's crops the usual way: two processes, and the photo opened for each crop.

`list SHARDS` prints the crops that a build stored, so that `cut DATA OUTPUT` makes the same ones.
"""

import io
import json
import sys
import tarfile
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from PIL import Image, ImageOps


def list_crops(shards: Path) -> None:
    for path in sorted(shards.glob("**/*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.name.endswith(".json") and (file := tar.extractfile(member)):
                    record = json.load(file)
                    for entity in record.get("nodes") or (record["head"], record["tail"]):
                        print(entity["id"])


def cut(data: Path, id: str) -> bytes:
    _, photo, box = id.split(":")
    left, top, right, bottom = map(int, box.split(","))
    image = Image.open(data / f"visual_genome/VG_100K/{photo}.jpg").convert("RGB")
    square = ImageOps.fit(image.crop((left, top, right, bottom)), (224, 224))
    square.save(file := io.BytesIO(), "JPEG", quality=99, subsampling=0)
    return file.getvalue()


def cut_crops(data: Path, output: Path) -> None:
    output.mkdir()
    ids = (data / "boxes.txt").read_text().split()
    with Pool(2) as pool, tarfile.open(output / "crops.tar", "w") as tar:
        for number, jpeg in enumerate(pool.imap(partial(cut, data), ids, chunksize=64)):
            header = tarfile.TarInfo(f"{number}.jpg")
            header.size = len(jpeg)
            tar.addfile(header, io.BytesIO(jpeg))


if __name__ == "__main__":
    if sys.argv[1] == "list":
        list_crops(Path(sys.argv[2]))
    else:
        cut_crops(Path(sys.argv[2]), Path(sys.argv[3]))
