import io
import tarfile
from collections import namedtuple
from hashlib import blake2b

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.records import decode_record, encode_record, pair_record
from schemas.runtime.hashing import hash_each, stable_hash


@given(st.binary(max_size=1500), st.lists(st.text(), min_size=1, max_size=3))
def test_a_record_is_the_tar_that_tarfile_writes_and_reads_back(jpeg, captions):
    record = pair_record("coco", "coco:1", jpeg, tuple(captions))
    data = encode_record("coco-pairs-00000-000001", record)
    assert decode_record(data, "pairs") == ("coco-pairs-00000-000001", record)
    with tarfile.open(fileobj=io.BytesIO(data + bytes(1024))) as tar:
        assert [tar.extractfile(member).read() for member in tar][1:] == [
            jpeg,
            captions[0].encode(),
        ]
        for member in tar:
            assert data[member.offset : member.offset_data] == member.tobuf(tarfile.USTAR_FORMAT)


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
