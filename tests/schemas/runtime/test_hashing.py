from collections import namedtuple
from hashlib import blake2b

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.runtime.hashing import hash_each, stable_hash


@given(st.lists(st.text() | st.integers()))
def test_hashing_many_equals_hashing_each(values):
    assert hash_each(values, 7, "salt").tolist() == [stable_hash(7, "salt", v) for v in values]


def test_a_record_is_hashed_by_its_fields_and_not_by_its_names():
    class Old(msgspec.Struct):
        box: tuple
        name: str

    New = namedtuple("New", "corners label")
    expected = int.from_bytes(blake2b(b"7\x00((1, 2), 'cup')", digest_size=8).digest())
    assert stable_hash(7, Old((1, 2), "cup")) == stable_hash(7, New((1, 2), "cup")) == expected
    with pytest.raises(TypeError, match="no stable hash"):
        stable_hash(object())
