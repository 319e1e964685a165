"""The manifest of a build, and the Parquet tables beside it.

The manifest is written last, so a build is finished when its manifest exists.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct

from schemas.errors import require
from schemas.io import storage
from schemas.records import RecordKind
from schemas.versioned import read_versioned

FORMAT_VERSION = 3  # it only adds to formats 1 and 2, so those are read without conversion

MANIFEST = "manifest.json"
INDEX = "index.parquet"
REJECTS = "rejects.parquet"
TRAINED_IMAGES = "trained_pictures.parquet"
TRAINED_FACTS = "trained_facts.parquet"
LONG_TEXTS = "long_texts.parquet"
TABLES = (INDEX, REJECTS, TRAINED_IMAGES, TRAINED_FACTS, LONG_TEXTS)

# One row for each record, in the order of the manifest's shards and of the records within each.
INDEX_SCHEMA = pa.schema(
    {
        "key": pa.string(),  # the record's WebDataset key
        "shard": pa.string(),  # the `Shard.path` of the tar that holds it
        "offset": pa.int64(),  # the byte of the tar at which its first header starts
        "size": pa.int64(),  # its bytes, with headers and padding
        "crc32": pa.uint32(),  # the checksum of those bytes
    }
)
# One row for each fault in the input.
REJECTS_SCHEMA = pa.schema(
    {
        "source": pa.string(),  # the data source, such as "coco"
        "file": pa.string(),  # the input file
        "place": pa.string(),  # where in that file, such as a line or a key
        "reason": pa.string(),  # a fixed label, such as "image_corrupt"
        "rows": pa.int64(),  # how many of the source's rows the fault cost
    }
)
# The `ImageId`s of the training images, and the hashes of the training facts. See `seen_data`.
TRAINED_IMAGES_SCHEMA = pa.schema({"collection": pa.string(), "id": pa.int64()})
TRAINED_FACTS_SCHEMA = pa.schema({"hash": pa.uint64()})
# The texts that a tokenizer may truncate. The trainer, which has one, counts those that it does.
LONG_TEXTS_SCHEMA = pa.schema({"text": pa.string()})


class Shard(Struct, frozen=True):
    """One tar of records, all of one source and one kind."""

    path: str  # relative to the manifest
    source: str  # the data source, such as "coco"
    kind: RecordKind
    records: int  # how many records it holds
    triplets: int  # the sum of their `Record.triplet_count`
    bytes: int  # the size of the file
    sha256: str  # the checksum of the file, in hexadecimal


class Counts(Struct):
    """What was stored from one source. The first four cover training and held-out triplets."""

    triplets: int  # an image-text pair counts once for each caption
    images: int  # distinct entities that have an image
    texts: int  # distinct texts
    relations: int  # distinct relation phrases
    subgraphs: int  # `Subgraph` records
    dev: int  # held-out triplets of the dev split
    test: int  # held-out triplets of the test split
    regions: int = 0  # `Region` records


class SourceReport(Struct):
    """What became of one source's rows: read = triplets stored + left out + rejected."""

    counts: Counts
    read: int  # input rows
    left_out: dict[str, int]  # valid rows that were not selected, by reason
    rejected: dict[str, int]  # faulty rows, by reason
    notes: list[str]  # remarks for the user, in whole sentences
    by_relation: dict[str, int]  # the number of triplets with each relation
    by_degree: dict[int, int]  # for each n, the number of entities that are in n graph triplets
    # Whether the user supplied the split. If so, a pair of entities may be in several splits.
    supplied_split: bool = False


class Manifest(Struct):
    """The contents of manifest.json."""

    format_version: int
    settings: dict[str, Any]  # the build settings that decide the shards' bytes
    image_size: int  # the side of every stored image, in pixels
    relations: list[str]  # every relation phrase that the records use, sorted
    sources: dict[str, SourceReport]  # by the name of the source
    shards: list[Shard]  # in the order of the index
    tables: dict[str, str]  # the SHA-256 of each table, by file name


def read_manifest(url: str) -> Manifest:
    """Reads the manifest of the build in the folder at `url`."""
    require(
        storage.exists(storage.join(url, MANIFEST)),
        f"{url} holds no {MANIFEST}: it is not the output of pipeline.build, "
        "or that build did not finish.",
    )
    return read_versioned(storage.join(url, MANIFEST), Manifest, FORMAT_VERSION)


def choose_sources(requested: Sequence[str], available: Collection[str]) -> list[str]:
    """Returns the sources that --sources names, or all if it names none, in the available order."""
    for name in requested:
        require(name in available, f"the source {name} is not one of: {', '.join(available)}.")
    return [name for name in available if not requested or name in requested]
