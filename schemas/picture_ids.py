"""Names for pictures that hold across data sets, so that a test picture is known in training."""

import re
from collections.abc import Iterable
from hashlib import sha256

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.errors import require
from schemas.files import File
from schemas.manifest import TRAINED_PICTURES_SCHEMA

PictureId = tuple[str, int]  # a collection, and the number in it

COLLECTIONS = ("coco", "flickr", "visual_genome")
COCO_PICTURE = r"(?:COCO_\w+_)?(0\d{11})\.(?:jpe?g|png)"
NUMBERED_PICTURE = r"(\d{1,18})\.jpe?g"  # Visual Genome's and Flickr30K's


def ids_of(**numbers: int | None) -> list[PictureId]:
    return [(collection, number) for collection, number in numbers.items() if number is not None]


def content_id(data: bytes) -> PictureId:
    """Finds a picture's file again under any name."""
    return "sha256", int.from_bytes(sha256(data).digest()[:8], signed=True)


def ids_in_name(name: str) -> list[PictureId]:
    """What a file's name may stand for. A plain number could be of either collection."""
    if match := re.fullmatch(COCO_PICTURE, name, re.IGNORECASE):
        return ids_of(coco=int(match[1]))
    if match := re.fullmatch(NUMBERED_PICTURE, name, re.IGNORECASE):
        return ids_of(flickr=int(match[1]), visual_genome=int(match[1]))
    return []


def read_picture_list(file: File) -> frozenset[PictureId]:
    ids: set[PictureId] = set()
    for number, line in enumerate(file.read_lines(), 1):
        line = re.sub(r"\s*:\s*", ":", line.partition("#")[0].strip().lower())
        for entry in filter(None, (cell.strip(" \"'\xa0") for cell in re.split(r"[,;\t]", line))):
            named = re.fullmatch(rf"({'|'.join(COLLECTIONS)}):(\d{{1,18}})", entry)
            found = (
                [(named[1], int(named[2]))] if named else ids_in_name(re.split(r"[/\\]", entry)[-1])
            )
            require(
                found,
                f"{file.name}, line {number}: '{entry}' names no picture. Write coco:391895, "
                "flickr:1000092795, visual_genome:7, or a picture's official file name.",
            )
            ids.update(found)
    require(ids, f"{file.name} lists no pictures.")
    return frozenset(ids)


def encode_ids(ids: Iterable[PictureId]) -> bytes:
    rows = [{"collection": collection, "id": number} for collection, number in sorted(set(ids))]
    file = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, TRAINED_PICTURES_SCHEMA), file, compression="zstd")
    return file.getvalue().to_pybytes()


def decode_ids(data: bytes) -> set[PictureId]:
    table = pq.ParquetFile(pa.BufferReader(data)).read()
    return set(zip(table["collection"].to_pylist(), table["id"].to_pylist(), strict=True))
