import io
import zipfile

import pytest

from schemas.errors import UserError
from schemas.io.folders import Folder
from tests.support.helpers import write

CONTENTS = {"empty.txt": b"", "short.txt": b"a dog", "long.txt": bytes(range(256)) * 500}


class Pipe(io.BytesIO):
    """A stream that cannot seek, so that `zipfile` writes a descriptor after each member's data."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("stream_type", [io.BytesIO, Pipe])
def test_a_zip_member_is_read_exactly_and_checked(tmp_path, stream_type, compression):
    stream = stream_type()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in CONTENTS.items():
            archive.writestr(name, content)
    data = bytearray(stream.getvalue())
    path = write(tmp_path / "a.zip", bytes(data))
    members = Folder(str(path)).matching(r".*\.txt")
    assert {file.basename: file.read() for file in members} == CONTENTS

    longest = max(members, key=lambda file: file.size)
    data[(longest.start + longest.end) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"long\.txt cannot be read"):
        longest.read()
