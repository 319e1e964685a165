"""Every random choice is a hash of the seed and an id, so it depends on nothing else."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def stable_hash(*parts: object) -> int:
    """64 bits that are the same in every process and on every machine."""
    return int.from_bytes(blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest())


def hash_each(values: Iterable[object], *salt: object) -> Hashes:
    """`stable_hash(*salt, value)` of each."""
    prefix = "".join(f"{part}\0" for part in salt)
    digests = [blake2b(f"{prefix}{value}".encode(), digest_size=8).digest() for value in values]
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def mix(values: NDArray[np.integer], salt: int | Hashes) -> Hashes:
    """A hash of each value with its salt (SplitMix64's output function), for millions at once."""
    x = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(salt, np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def permutation(count: int, *salt: object) -> NDArray[np.intp]:
    return np.argsort(mix(np.arange(count), stable_hash(*salt)))
