"""Stable hashes, which take the place of random numbers.

Every random choice is a hash of the seed and an id. It therefore does not depend on the order of
the work, or on the number of workers.
"""

from collections.abc import Iterable
from dataclasses import astuple, is_dataclass
from hashlib import blake2b

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])


def stable_hash(*parts: object) -> int:
    """Returns 64 bits that are the same in every process and on every machine.

    A record is hashed by the values of its fields, so renaming a class or a field changes no hash.
    Checkpoints store some of these hashes, so the hash of a plain value must never change.
    """
    plain = parts if _SCALAR_TYPES.issuperset(map(type, parts)) else map(_field_values, parts)
    return int.from_bytes(blake2b("\0".join(map(str, plain)).encode(), digest_size=8).digest())


def _field_values(value: object) -> object:
    """Returns the value as built-in scalars, tuples and lists, whose text holds no name of ours."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, tuple | list):
        items = map(_field_values, value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    if isinstance(value, Struct):
        return _field_values(structs.astuple(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _field_values(astuple(value))
    raise TypeError(f"a {type(value).__name__} has no stable hash")


def hash_each(values: Iterable[str | int], *salt: str | int) -> Hashes:
    """Returns `stable_hash(*salt, value)` for each value, as one array."""
    prefix = "".join(f"{part}\0" for part in salt)
    digests = [blake2b(f"{prefix}{value}".encode(), digest_size=8).digest() for value in values]
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def mix(values: NDArray[np.integer], salt: int | Hashes) -> Hashes:
    """Returns a hash of each value with its salt, which is one for all or one for each.

    This is SplitMix64's output function, which NumPy computes for millions of values at once.
    """
    x = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(salt, np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def permutation(count: int, *salt: object) -> NDArray[np.intp]:
    """Returns the numbers below `count` in a random order that depends only on `salt`."""
    return np.argsort(mix(np.arange(count), stable_hash(*salt)))
