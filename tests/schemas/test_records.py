import io
import tarfile

from hypothesis import given
from hypothesis import strategies as st

from schemas.records import decode_record, encode_record, pair_record


@given(st.binary(max_size=1500), st.lists(st.text(), min_size=1, max_size=3))
def test_a_record_is_the_tar_that_tarfile_writes_and_reads_back(jpeg, captions):
    record = pair_record("coco", "coco:1", jpeg, tuple(captions))
    data = encode_record("coco-pairs-00000-000001", record)
    assert decode_record(data, "pairs") == ("coco-pairs-00000-000001", record)
    with tarfile.open(fileobj=io.BytesIO(data + bytes(1024))) as tar:
        members = [tar.extractfile(member).read() for member in tar]
        assert members[1:] == [jpeg, captions[0].encode()]
        for member in tar:
            assert data[member.offset : member.offset_data] == member.tobuf(tarfile.USTAR_FORMAT)
