"""The images and facts that a build offers for training, or that a model was trained on.

The list travels from the build into every checkpoint and export, so that evaluation can leave out
what the model has seen. Images are listed by `ImageId`, and facts by 64-bit hashes.

The model sees an entity only as one of its *forms*, which are its image and each of its texts.
Facts are therefore hashed by forms and not by ids, and so are recognised across graphs and builds.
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
from schemas.records import Edge, Entity, RecordValue, Subgraph, Triplet
from schemas.runtime.hashing import Hashes, mix
from schemas.texts import MAX_TEXT_TOKENS, text_key

# A build lists each fact under the first text of each end. A look-up tries this many of each.
_TEXTS_PER_LOOKUP = 16


@dataclass(frozen=True)
class SeenData:
    """A set of images and a set of facts. `a | b` is the union.

    Both are sorted and free of duplicates, so equal contents give equal files.
    """

    # One `ImageId` a row, in the columns `collection` and `id`.
    images: pa.Table = field(default_factory=TRAINED_IMAGES_SCHEMA.empty_table)
    # Hashes from `fact_hashes` and `example_hashes`.
    facts: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def of(cls, images: Sequence[ImageId], facts: Hashes) -> "SeenData":
        """Returns the set of these images and facts, which may be unsorted and repeated."""
        columns = {
            "collection": [collection for collection, _ in images],
            "id": [number for _, number in images],
        }
        return cls() | cls(pa.table(columns, schema=TRAINED_IMAGES_SCHEMA), facts)

    def __or__(self, other: "SeenData") -> "SeenData":
        columns = TRAINED_IMAGES_SCHEMA.names
        images = pa.concat_tables([self.images, other.images]).group_by(columns).aggregate([])
        images = images.sort_by([(column, "ascending") for column in columns]).combine_chunks()
        facts = np.sort(np.concatenate([self.facts, other.facts]))
        return SeenData(images, np.delete(facts, np.flatnonzero(facts[:-1] == facts[1:])))

    def images_among(self, ids: Iterable[ImageId]) -> set[ImageId]:
        """Returns those of the ids that have been seen."""
        wanted = set(ids)
        numbers = pa.array([number for _, number in wanted], pa.int64())
        rows = self.images.filter(pc.is_in(self.images["id"], numbers)).to_pydict()
        return wanted.intersection(zip(rows["collection"], rows["id"], strict=True))

    def seen_mask(self, triplets: Sequence[RecordValue], allowed: Hashes) -> np.ndarray:
        """Returns a mask [triplets] of those that have been seen, in any relation or direction.

        Hashes in `allowed` do not count. Visual Genome is split by photo, so one of its triplets
        also counts as seen if any crop of the same photo has been.
        """
        hashes, fact_numbers = fact_hashes(triplets, _TEXTS_PER_LOOKUP)
        is_seen = np.isin(hashes, self.facts) & ~np.isin(hashes, allowed)
        photo_ids = {  # the id of a crop is "visual_genome:<photo>:<box>"
            number: (triplet.source, int(triplet.entities[0].id.split(":")[1]))
            for number, triplet in enumerate(triplets)
            if triplet.source == "visual_genome"
        }
        seen_photos = self.images_among(photo_ids.values())
        in_seen_photo = [number for number, photo in photo_ids.items() if photo in seen_photos]
        return np.isin(np.arange(len(triplets)), [*fact_numbers[is_seen], *in_seen_photo])

    def encode(self) -> dict[str, bytes]:
        """Returns the two Parquet files, by file name."""
        return {
            TRAINED_IMAGES: _to_parquet(self.images),
            TRAINED_FACTS: _to_parquet(pa.table([self.facts], schema=TRAINED_FACTS_SCHEMA)),
        }

    @classmethod
    def decode(cls, images: bytes, facts: bytes | None = None) -> "SeenData":
        """Reads the files that `encode` returned. Formats 1 and 2 have no file of facts."""
        image_table = pq.ParquetFile(pa.BufferReader(images)).read()
        if facts is None:
            return cls(image_table)
        return cls(image_table, pq.ParquetFile(pa.BufferReader(facts)).read()["hash"].to_numpy())


def _to_parquet(table: pa.Table) -> bytes:
    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="zstd", use_dictionary=["collection"])
    return file.getvalue().to_pybytes()


def fact_hashes(
    values: Iterable[RecordValue], texts_per_entity: int = 1
) -> tuple[Hashes, np.ndarray]:
    """Returns the hashes [n] of the facts in `values`, and the number [n] of each one's fact.

    Each combination of a head's form with a tail's form gives two hashes: one of the whole fact,
    and one of its two ends in either order. A triplet is one fact, a subgraph has one for each
    edge, and a region has none.
    """
    entities: list[Entity] = []
    facts: list[Edge] = []  # their ends are positions in `entities`
    for value in values:
        start = len(entities)
        entities += value.entities
        if isinstance(value, Triplet):
            facts.append(Edge(start, value.relation, start + 1))
        elif isinstance(value, Subgraph):
            facts += [Edge(start + e.head, e.relation, start + e.tail) for e in value.edges]

    forms = _form_hashes(entities, texts_per_entity)
    heads = forms[[fact.head for fact in facts]]  # [facts, forms]
    tails = forms[[fact.tail for fact in facts]]
    relations = np.fromiter(map(cache(text_hash), [fact.relation for fact in facts]), np.uint64)

    # Take every combination of a form that the head has with a form that the tail has.
    numbers, head_form, tail_form = np.nonzero((heads != 0)[:, :, None] & (tails != 0)[:, None, :])
    heads, tails = heads[numbers, head_form], tails[numbers, tail_form]
    whole_facts = mix(mix(heads, relations[numbers]), tails)
    return np.concatenate([whole_facts, pair_hashes(heads, tails)]), np.tile(numbers, 2)


def _form_hashes(entities: Sequence[Entity], texts_per_entity: int) -> Hashes:
    """Returns [entities, 1 + texts_per_entity]: hashes of the image and texts, or 0 for none.

    An image is hashed by its pixels. A crop, and any image of format 1 or 2, has no digest of its
    pixels, and is hashed by its id.
    """
    images = [
        (entity.image_digest or xxh3_64_intdigest(entity.id.encode())) if entity.images else 0
        for entity in entities
    ]
    texts = (
        [text_hash(entity.texts[n]) if n < len(entity.texts) else 0 for entity in entities]
        for n in range(texts_per_entity)
    )
    return np.array([images, *texts], np.uint64).T


def pair_hashes(heads: Hashes, tails: Hashes) -> Hashes:
    """Returns a hash for each pair, which is the same for (a, b) and (b, a)."""
    return mix(np.minimum(heads, tails), np.maximum(heads, tails))


def example_hashes(examples: Iterable[Sequence[str]]) -> Hashes:
    """Returns a hash for each example of a text task, which is one text, or two in either order."""
    pairs = [(text_hash(texts[0]), text_hash(texts[-1])) for texts in examples]
    return pair_hashes(*np.array(pairs, np.uint64).reshape(-1, 2).T)


def text_hash(text: str) -> int:
    """Returns the hash of `text_key(text)`."""
    # Most texts of a graph are a few plain words, whose key is much quicker to make here.
    if len(text) <= MAX_TEXT_TOKENS and text.isascii() and (key := text.replace(" ", "")).isalnum():
        return xxh3_64_intdigest(key.lower().encode())
    return _hash_of_any_text(text)


@lru_cache(maxsize=1 << 16)
def _hash_of_any_text(text: str) -> int:
    return xxh3_64_intdigest(text_key(text).encode())
