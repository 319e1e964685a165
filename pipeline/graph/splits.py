"""Decides what stays out of training.

The model sees tokens and pixels, not ids. So for the split, entities that share a text or an image
are one, and everything that is known of two such entities falls on one side.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from networkx.utils import UnionFind
from numpy.typing import NDArray

from pipeline.planning.tasks import PlanContext
from schemas.image_ids import content_id
from schemas.io.files import File
from schemas.io.images import BadImage
from schemas.runtime.hashing import Hashes, hash_each
from schemas.runtime.threads import parallel_map
from schemas.seen_data import pair_hashes
from schemas.texts import KEPT_TOKENS, NEEDS_MENDING, split_key

K = TypeVar("K")

READING_THREADS = 8


class Nodes(NamedTuple):
    """A graph's entities, in the order of their numbers."""

    names: pl.Series  # sorted
    hashes: Hashes  # of the seed and the name


def assign_splits(hashes: Hashes, share: float) -> NDArray[np.intp]:
    """A position in SPLITS for each hash."""
    draws = hashes / 2.0**64
    return np.select([draws < share / 2, draws < share], [1, 2], 0)


def with_split(
    edges: pl.DataFrame,
    nodes: Nodes,
    texts: pl.DataFrame,
    digests: Mapping[str, int],
    context: PlanContext,
) -> pl.DataFrame:
    """Adds the column `split`. `texts` has a row (name, text) for each text of each entity.

    An edge within one group of equal entities always trains: it could not be a fair question.
    """
    settings, hashes, labels = context.settings, nodes.hashes.copy(), _labels(texts, digests)
    if sizes := [size for size in Counter(labels.values()).values() if size > 1]:
        context.stats.notes.append(
            f"{sum(sizes):,} entities share a text or an image with another, so the split takes "
            f"them as {len(sizes):,}. The largest group has {max(sizes):,}."
        )
    numbers = nodes.names.search_sorted(pl.Series(list(labels), dtype=pl.String)).to_numpy()
    hashes[numbers] = hash_each(labels.values(), settings.seed)
    heads, tails = (hashes[edges[f"{end}_number"].to_numpy()] for end in ("head", "tail"))
    splits = assign_splits(pair_hashes(heads, tails), settings.held_out)
    return edges.with_columns(split=np.where(heads == tails, 0, splits))


def texts_frame(texts: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    rows = [(name, text) for name, own in texts.items() for text in own]
    return pl.DataFrame(rows, {"name": pl.String, "text": pl.String}, orient="row")


def _labels(texts: pl.DataFrame, digests: Mapping[str, int]) -> dict[str, str]:
    """What stands for an entity in the split, where that is not its name: its group's least text.

    So a fact falls on the same side in every source that words it alike.
    """
    text = pl.col("text")
    worded = texts.filter(text != pl.col("name")).group_by("name")
    labels = dict(worded.agg(text.str.to_lowercase().min()).iter_rows())
    images = pl.DataFrame({"name": list(digests), "key": [f" {d}" for d in digests.values()]})
    keys = pl.concat([_text_keys(texts), images.cast(pl.String)])
    groups = UnionFind()
    for names in keys.filter(pl.col("key").is_duplicated()).group_by("key").agg("name")["name"]:
        groups.union(*names)
    for group in groups.to_sets():
        labels |= dict.fromkeys(group, min(labels.get(name, name) for name in group))
    return labels


def _text_keys(texts: pl.DataFrame) -> pl.DataFrame:
    """The `split_key` of each. Polars does it for the short ASCII texts, which are most."""
    text = pl.col("text")
    is_plain = (text.str.len_bytes() <= KEPT_TOKENS) & ~text.str.contains(NEEDS_MENDING)
    key = text.str.to_lowercase().str.replace_all(" ", "", literal=True)
    others = texts.filter(~is_plain)
    keys = list(map(split_key, others["text"]))
    return pl.concat(
        [
            texts.filter(is_plain).select("name", key=key),
            others.select("name", key=pl.Series(keys, dtype=pl.String)),
        ]
    )


def digests_of_possible_twins(files: Mapping[K, File]) -> dict[K, int]:
    """A hash of the bytes of each file that has another's size. No other can have a twin."""
    sizes = Counter(file.size for file in files.values() if file.url)
    suspects = {file for file in files.values() if file.url and sizes[file.size] > 1}
    digests = dict(parallel_map(digest_of, suspects, READING_THREADS))
    return {key: digest for key, file in files.items() if (digest := digests.get(file))}


def digest_of(file: File) -> int | None:
    try:
        return content_id(file.read_image())[1]
    except BadImage:
        return None
