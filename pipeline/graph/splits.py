"""Splits a graph's edges into train, dev and test, so that no held-out fact leaks into training.

The model sees tokens and pixels, not ids. So entities that share a text or an image count as one
entity here, and all edges between two entities, in either direction, fall into the same split.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from networkx.utils import UnionFind
from numpy.typing import NDArray

from pipeline.planning.named_images import READING_THREADS
from pipeline.planning.tasks import PlanContext
from schemas.image_ids import ImageId, content_id
from schemas.io.files import File
from schemas.io.images import BadImage
from schemas.runtime.hashing import Hashes, hash_each
from schemas.runtime.threads import parallel_map
from schemas.seen_data import pair_hashes
from schemas.splits import SPLITS
from schemas.texts import MAX_TEXT_TOKENS, NEEDS_CLEANING, split_key

TRAIN, DEV, TEST = range(len(SPLITS))  # the values of a `split` column: positions in SPLITS


def assign_splits(hashes: Hashes, held_out_share: float) -> NDArray[np.intp]:
    """Returns TRAIN, DEV or TEST for each hash. Dev and test each get half of the share."""
    uniform = hashes / 2.0**64
    return np.select([uniform < held_out_share / 2, uniform < held_out_share], [DEV, TEST], TRAIN)


def with_split(
    edges: pl.DataFrame,
    nodes: pl.DataFrame,
    texts: pl.DataFrame,
    image_digests: Mapping[str, int | ImageId],
    context: PlanContext,
) -> pl.DataFrame:
    """Adds the column `split` to the edges. They and `nodes` come from `clean_edges`.

    `texts` has a row (name, text) for each text of each entity, and `image_digests` maps a name to
    a hash of its image. An edge between two entities that count as one always goes to training,
    since it could not be a fair test.
    """
    labels = _split_labels(texts, image_digests)
    if group_sizes := [size for size in Counter(labels.values()).values() if size > 1]:
        context.stats.notes.append(
            f"{sum(group_sizes):,} entities share a text or an image with another, so the split "
            f"takes them as {len(group_sizes):,}. The largest group has {max(group_sizes):,}."
        )
    labelled = nodes["name"].search_sorted(pl.Series(list(labels), dtype=pl.String)).to_numpy()
    hashes = nodes["hash"].to_numpy().copy()
    hashes[labelled] = hash_each(labels.values(), context.settings.seed)
    heads, tails = hashes[edges["head_number"].to_numpy()], hashes[edges["tail_number"].to_numpy()]
    splits = assign_splits(pair_hashes(heads, tails), context.settings.held_out)
    return edges.with_columns(split=np.where(heads == tails, TRAIN, splits))


def texts_frame(texts_by_name: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """Returns the (name, text) table that `with_split` takes."""
    rows = [(name, text) for name, texts in texts_by_name.items() for text in texts]
    return pl.DataFrame(rows, {"name": pl.String, "text": pl.String}, orient="row")


def _split_labels(
    texts: pl.DataFrame, image_digests: Mapping[str, int | ImageId]
) -> dict[str, str]:
    """Returns the text that the split hashes in place of an entity's name, where the two differ.

    Entities that share a text or an image form a group, and all get the group's alphabetically
    first text. Hashing texts puts a fact into the same split in every source that words it alike.
    """
    first_texts = (
        texts.filter(pl.col("text") != pl.col("name"))
        .group_by("name")
        .agg(pl.col("text").str.to_lowercase().min())
    )
    labels = dict(first_texts.iter_rows())

    # No text's key holds a space, so an image's key can never equal one.
    image_keys = texts_frame({name: [f" {digest}"] for name, digest in image_digests.items()})
    keys = pl.concat([_text_keys(texts), image_keys.rename({"text": "key"})])
    groups = UnionFind()
    for names in keys.filter(pl.col("key").is_duplicated()).group_by("key").agg("name")["name"]:
        groups.union(*names)
    for group in groups.to_sets():
        labels |= dict.fromkeys(group, min(labels.get(name, name) for name in group))
    return labels


def _text_keys(texts: pl.DataFrame) -> pl.DataFrame:
    """Returns a table (name, key) with the `split_key` of each text.

    Most texts are short and ASCII, and Polars computes their keys much faster than Python.
    """
    text = pl.col("text")
    is_plain = (text.str.len_bytes() <= MAX_TEXT_TOKENS) & ~text.str.contains(NEEDS_CLEANING)
    plain_key = text.str.to_lowercase().str.replace_all(" ", "", literal=True)
    others = texts.filter(~is_plain)
    other_keys = pl.Series(list(map(split_key, others["text"])), dtype=pl.String)
    return pl.concat(
        [
            texts.filter(is_plain).select("name", key=plain_key),
            others.select("name", key=other_keys),
        ]
    )


def digests_of_possible_duplicates(files: Mapping[str, File]) -> dict[str, ImageId]:
    """Hashes each file that has the size of another. The rest cannot be duplicates."""
    sizes = Counter(file.size for file in files.values() if file.url)
    candidates = {file for file in files.values() if file.url and sizes[file.size] > 1}
    digests = dict(parallel_map(file_digest, candidates, READING_THREADS))
    return {name: digest for name, file in files.items() if (digest := digests.get(file))}


def file_digest(file: File) -> ImageId | None:
    """Returns a hash of an image file's bytes, or None if it cannot be read."""
    try:
        return content_id(file.read_image())
    except BadImage:
        return None
