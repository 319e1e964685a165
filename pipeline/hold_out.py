"""Decides what stays out of training."""

import numpy as np
from numpy.typing import NDArray

from schemas.hashing import Hashes, mix
from schemas.records import Split

SPLITS: tuple[Split, ...] = ("train", "dev", "test")


def assign_splits(hashes: Hashes, share: float) -> NDArray[np.intp]:
    """A position in SPLITS for each hash."""
    draws = hashes / 2.0**64
    return np.select([draws < share / 2, draws < share], [1, 2], 0)


def pair_hashes(heads: Hashes, tails: Hashes) -> Hashes:
    """The same for (a, b) and (b, a), so all that is known of a pair falls on one side."""
    return mix(np.minimum(heads, tails), np.maximum(heads, tails))
