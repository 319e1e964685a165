"""The manifest and the tables beside it. A build is finished when its manifest exists."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct

from schemas.errors import require
from schemas.io import storage
from schemas.records import RecordKind
from schemas.versioned import read_versioned

FORMAT_VERSION = 3  # adds to 1 and 2, which therefore read as they are

MANIFEST = "manifest.json"
INDEX = "index.parquet"
REJECTS = "rejects.parquet"
TRAINED_IMAGES = "trained_pictures.parquet"
TRAINED_FACTS = "trained_facts.parquet"
LONG_TEXTS = "long_texts.parquet"  # those that a tokenizer may cut, for the trainer to count
TABLES = (INDEX, REJECTS, TRAINED_IMAGES, TRAINED_FACTS, LONG_TEXTS)

# One row a record, in the order of the manifest's shards and of the records within each.
INDEX_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "crc32": pa.uint32(),
    }
)
REJECTS_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "file": pa.string(),
        "place": pa.string(),
        "reason": pa.string(),
        "rows": pa.int64(),
    }
)
TRAINED_IMAGES_SCHEMA = pa.schema({"collection": pa.string(), "id": pa.int64()})
TRAINED_FACTS_SCHEMA = pa.schema({"hash": pa.uint64()})
LONG_TEXTS_SCHEMA = pa.schema({"text": pa.string()})


class Shard(Struct, frozen=True):
    path: str  # relative to the manifest
    source: str
    kind: RecordKind
    records: int
    triplets: int
    bytes: int
    sha256: str


class Counts(Struct):
    """What a source stored. The first four cover its triplets, training and held-out together."""

    triplets: int
    images: int
    texts: int
    relations: int
    subgraphs: int
    dev: int
    test: int
    regions: int = 0  # with phrases


class SourceReport(Struct):
    """What became of a source's rows: read = triplets stored + left out + rejected."""

    counts: Counts
    read: int
    left_out: dict[str, int]
    rejected: dict[str, int]
    notes: list[str]
    by_relation: dict[str, int]  # triplets
    by_degree: dict[int, int]  # entities that are in so many graph triplets
    supplied_split: bool = False  # by the user, so one pair of entities may be on both sides


class Manifest(Struct):
    format_version: int
    settings: dict[str, Any]
    image_size: int
    relations: list[str]
    sources: dict[str, SourceReport]
    shards: list[Shard]
    tables: dict[str, str]  # file name to SHA-256


def read_manifest(url: str) -> Manifest:
    require(
        storage.exists(storage.join(url, MANIFEST)),
        f"{url} holds no {MANIFEST}: it is not the output of pipeline.build, "
        "or that build did not finish.",
    )
    return read_versioned(storage.join(url, MANIFEST), Manifest, FORMAT_VERSION)


def choose_sources(asked: Sequence[str], present: Collection[str]) -> list[str]:
    """Those of --sources, or all."""
    for name in asked:
        require(name in present, f"the source {name} is not one of: {', '.join(present)}.")
    return [name for name in present if name in (asked or present)]
