"""What a build offers for training, or a model was trained on: image ids and hashes of facts.

It travels from the build to every checkpoint and export, so that evaluation can leave it out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from schemas.image_ids import ImageId
from schemas.manifest import (
    TRAINED_FACTS,
    TRAINED_FACTS_SCHEMA,
    TRAINED_IMAGES,
    TRAINED_IMAGES_SCHEMA,
)
from schemas.records import Entity, RecordValue, Subgraph, Triplet
from schemas.runtime.hashing import Hashes, mix
from schemas.texts import KEPT_TOKENS, text_key

TEXTS_LOOKED_UP = 16  # of an entity


def text_hash(text: str) -> int:
    """Of its `text_key`. Most of a graph's texts are short and plain, and take a short cut."""
    if len(text) <= KEPT_TOKENS and text.isascii() and (key := text.replace(" ", "")).isalnum():
        return xxh3_64_intdigest(key.lower().encode())
    return _hash_of_any_text(text)


@lru_cache(maxsize=1 << 16)
def _hash_of_any_text(text: str) -> int:
    return xxh3_64_intdigest(text_key(text).encode())


def fact_hashes(values: Iterable[RecordValue], texts: int = 1) -> tuple[Hashes, np.ndarray]:
    """Two hashes for each way to see each fact, and the number of the fact that each belongs to.

    One is of the fact itself, and one of its two ends in either order. A build lists each fact
    under its ends' first texts, and a look-up tries more `texts`.
    """
    entities, firsts, seconds, phrases = list[Entity](), list[int](), list[int](), list[str]()
    for value in values:
        start = len(entities)
        entities += value.entities
        for edge in value.edges if isinstance(value, Subgraph) else ():
            firsts.append(start + edge.head)
            seconds.append(start + edge.tail)
            phrases.append(edge.relation)
        if isinstance(value, Triplet):
            firsts.append(start)
            seconds.append(start + 1)
            phrases.append(value.relation)
    forms = _forms(entities, texts)
    heads, tails = forms[firsts], forms[seconds]
    owners, head_forms, tail_forms = np.nonzero((heads != 0)[:, :, None] & (tails != 0)[:, None])
    heads, tails = heads[owners, head_forms], tails[owners, tail_forms]
    relations = np.array(list(map(cache(text_hash), phrases)), np.uint64)[owners]
    hashes = mix(mix(heads, relations), tails), pair_hashes(heads, tails)
    return np.concatenate(hashes), np.tile(owners, 2)


def _forms(entities: Sequence[Entity], texts: int) -> Hashes:
    """[entities, forms]: hashes of each one's image and its first `texts`, or 0 where it has none.

    An image is known by its pixels. A crop, and an image of format 1 or 2, is known by its id.
    """
    images = [
        (e.image_digest or xxh3_64_intdigest(e.id.encode())) if e.images else 0 for e in entities
    ]
    columns = (
        [text_hash(e.texts[n]) if n < len(e.texts) else 0 for e in entities] for n in range(texts)
    )
    return np.array([images, *columns], np.uint64).T


def pair_hashes(heads: Hashes, tails: Hashes) -> Hashes:
    """The same for (a, b) and (b, a)."""
    return mix(np.minimum(heads, tails), np.maximum(heads, tails))


def example_hashes(examples: Iterable[Sequence[str]]) -> Hashes:
    """A hash for each example of a text task, which is one text or two in either order."""
    ends = [(text_hash(texts[0]), text_hash(texts[-1])) for texts in examples]
    return pair_hashes(*np.array(ends, np.uint64).reshape(-1, 2).T)


@dataclass(frozen=True)
class SeenData:
    """Both parts are sorted and have no repeats, so equal contents give equal files."""

    images: pa.Table = field(default_factory=TRAINED_IMAGES_SCHEMA.empty_table)
    facts: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def of(cls, images: Sequence[ImageId], facts: Hashes) -> "SeenData":
        columns = [[id[part] for id in images] for part in (0, 1)]
        return cls() | cls(pa.table(columns, schema=TRAINED_IMAGES_SCHEMA), facts)

    def __or__(self, other: "SeenData") -> "SeenData":
        names = TRAINED_IMAGES_SCHEMA.names
        images = pa.concat_tables([self.images, other.images]).group_by(names).aggregate([])
        images = images.sort_by([(name, "ascending") for name in names]).combine_chunks()
        facts = np.sort(np.concatenate([self.facts, other.facts]))
        return SeenData(images, facts[np.r_[True, facts[1:] != facts[:-1]][: len(facts)]])

    def images_among(self, ids: Iterable[ImageId]) -> set[ImageId]:
        wanted = set(ids)
        numbers = pa.array([number for _, number in wanted], pa.int64())
        rows = self.images.filter(pc.is_in(self.images["id"], numbers)).to_pydict()
        return wanted.intersection(zip(rows["collection"], rows["id"], strict=True))

    def knows(self, triplets: Sequence[RecordValue], allowed: Hashes) -> np.ndarray:
        """For each triplet, whether it has that fact, or any with the same two ends.

        Hashes that are `allowed` do not count. Visual Genome is split by photo, so there any
        crop of a known photo counts.
        """
        hashes, owners = fact_hashes(triplets, TEXTS_LOOKED_UP)
        is_known = np.isin(hashes, self.facts) & ~np.isin(hashes, allowed)
        photos = {
            number: (value.source, int(value.entities[0].id.split(":")[1]))
            for number, value in enumerate(triplets)
            if value.source == "visual_genome"
        }
        known_photos = self.images_among(photos.values())
        known = [*owners[is_known], *(n for n, photo in photos.items() if photo in known_photos)]
        return np.isin(np.arange(len(triplets)), known)

    def encode(self) -> dict[str, bytes]:
        """The two Parquet files, by name."""
        facts, files = pa.table([self.facts], schema=TRAINED_FACTS_SCHEMA), {}
        for name, table in ((TRAINED_IMAGES, self.images), (TRAINED_FACTS, facts)):
            file = pa.BufferOutputStream()
            pq.write_table(table, file, compression="zstd", use_dictionary=["collection"])
            files[name] = file.getvalue().to_pybytes()
        return files

    @classmethod
    def decode(cls, images: bytes, facts: bytes | None = None) -> "SeenData":
        """Formats before 3 have no file of facts."""
        seen = cls(pq.ParquetFile(pa.BufferReader(images)).read())
        if facts is None:
            return seen
        return cls(seen.images, pq.ParquetFile(pa.BufferReader(facts)).read()["hash"].to_numpy())
