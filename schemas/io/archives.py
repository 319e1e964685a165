"""The members of an archive, as files that can each be read on their own."""

import atexit
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from isal import igzip
from msgspec.structs import replace

from schemas.errors import require
from schemas.io import storage
from schemas.io.files import File, StrictHeader, ZipEntry, is_litter, printable

TAR = r"\.(tar|tgz|tar\.gz)"


def zip_members(archive: File) -> Iterator[File]:
    fs, path = storage.locate(archive.url)
    with archive.wrap_read_errors(), fs.open(path, "rb", cache_type="none") as stream:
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
        path = posixpath.normpath(entry.filename.replace("\\", "/"))
        yield File(
            f"{archive.name}/{path}",
            archive.url,
            entry.file_size,
            entry.header_offset,
            end,
            ZipEntry(entry.filename, deflated, entry.compress_size, entry.CRC),
        )


def tar_members(archive: File, scratch_url: str | None = None) -> list[File]:
    """A compressed tar cannot seek, so it is unzipped to `scratch_url`, or to a temporary file."""
    with archive.open() as stream:
        if not isinstance(stream, igzip.IGzipFile) and not archive.zip_entry:
            return list(_ranges(stream, archive.name, archive.url, 0))
        if scratch_url is None:
            folder = tempfile.mkdtemp()
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            scratch_url = f"{folder}/plain.tar"
        with storage.atomic_write(scratch_url, durable=False) as draft, draft.open("w+b") as plain:
            shutil.copyfileobj(stream, plain)
            plain.seek(0)
            return list(_ranges(plain, archive.name, scratch_url, 0))


def _ranges(stream: IO[bytes], name: str, url: str, offset: int) -> Iterator[File]:
    files, links = dict[str, File](), dict[str, str]()
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=StrictHeader) as tar:
        for member in tar:
            path = f"{name}/{printable(member.name).removeprefix('./')}"
            start = offset + member.offset_data
            if member.isdir() or is_litter(member.name):
                continue
            if not member.isfile():  # tar stores the second name of a file as a link
                base = posixpath.dirname(member.name) if member.issym() else ""
                links[path] = posixpath.normpath(posixpath.join(base, member.linkname))
            elif member.name.endswith(".tar") and (inner := tar.extractfile(member)):
                yield from _ranges(inner, path.removesuffix(".tar"), url, start)  # ImageNet's train
            else:
                file = File(path, url, member.size, start, start + member.size)
                files[posixpath.normpath(member.name)] = file
                yield file
    for path, target in links.items():
        yield replace(files.get(target, File("", url="")), name=path)
