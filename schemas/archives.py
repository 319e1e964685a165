"""The members of an archive, as files that can each be read on their own."""

import atexit
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from fsspec import url_to_fs
from isal import igzip

from schemas import storage
from schemas.errors import require
from schemas.files import File, StrictHeader, ZipEntry, is_litter

TAR = r".*\.(tar|tgz|tar\.gz)"


def zip_members(archive: File) -> Iterator[File]:
    fs, path = url_to_fs(archive.url)
    with archive.blamed(), fs.open(path, "rb", cache_type="none") as stream:
        directory: Any = zipfile.ZipFile(stream)
    entries = sorted(directory.infolist(), key=lambda entry: entry.header_offset)
    ends = [*(entry.header_offset for entry in entries[1:]), directory.start_dir]
    for entry, end in zip(entries, ends, strict=False):
        if entry.is_dir() or is_litter(entry.filename):
            continue
        deflated = entry.compress_type == zipfile.ZIP_DEFLATED
        require(
            (deflated or entry.compress_type == zipfile.ZIP_STORED) and not entry.flag_bits & 1,
            f"{archive.name} is encrypted or uses an unusual compression. Unpack it first.",
        )
        yield File(
            f"{archive.name}/{entry.filename}",
            archive.url,
            entry.file_size,
            entry.header_offset,
            end,
            ZipEntry(entry.filename, deflated, entry.compress_size, entry.CRC),
        )


def tar_members(archive: File) -> list[File]:
    """A compressed tar cannot seek, so it is unzipped to a file that goes when we exit."""
    with archive.open() as stream:
        if not isinstance(stream, igzip.IGzipFile) and not archive.zip_entry:
            return list(_ranges(stream, archive.name, archive.url, 0))
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        with storage.filling(folder), open(f"{folder}/plain.tar", "w+b") as plain:
            shutil.copyfileobj(stream, plain)
            plain.seek(0)
            return list(_ranges(plain, archive.name, plain.name, 0))


def _ranges(stream: IO[bytes], name: str, url: str, offset: int) -> Iterator[File]:
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=StrictHeader) as tar:
        for member in tar:
            if not member.isfile() or is_litter(member.name):
                continue
            path, start = f"{name}/{member.name.removeprefix('./')}", offset + member.offset_data
            if member.name.endswith(".tar") and (inner := tar.extractfile(member)):
                yield from _ranges(inner, path.removesuffix(".tar"), url, start)  # ImageNet's train
            else:
                yield File(path, url, member.size, start, start + member.size)
