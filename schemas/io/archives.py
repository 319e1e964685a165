"""Lists the members of a zip or a tar as `File`s, each of which can be read on its own."""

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
from schemas.io.files import (
    TAR_EXTENSIONS,
    File,
    StrictTarInfo,
    ZipEntry,
    is_macos_metadata,
    printable,
)

TAR_SUFFIX = rf"\.({TAR_EXTENSIONS})"  # a pattern for the suffix of a tar's name


def zip_members(archive: File) -> Iterator[File]:
    """Yields the files in a zip. Only its central directory is read."""
    fs, path = storage.locate(archive.url)
    with archive.wrap_read_errors(), fs.open(path, "rb", cache_type="none") as stream:
        directory: Any = zipfile.ZipFile(stream)
    entries = sorted(directory.infolist(), key=lambda entry: entry.header_offset)
    # A member's bytes end where the next member starts, or the central directory.
    ends = [*(entry.header_offset for entry in entries[1:]), directory.start_dir]
    for entry, end in zip(entries, ends, strict=False):
        if entry.is_dir() or is_macos_metadata(entry.filename):
            continue
        is_deflated = entry.compress_type == zipfile.ZIP_DEFLATED
        is_encrypted = entry.flag_bits & 1
        require(
            (is_deflated or entry.compress_type == zipfile.ZIP_STORED) and not is_encrypted,
            f"{archive.name} is encrypted or uses an unusual compression. Unpack it first.",
        )
        yield File(
            name=archive.name + "/" + posixpath.normpath(entry.filename.replace("\\", "/")),
            url=archive.url,
            size=entry.file_size,
            start=entry.header_offset,
            end=end,
            zip_entry=ZipEntry(entry.filename, is_deflated, entry.CRC),
        )


def tar_members(archive: File, scratch_url: str | None = None) -> list[File]:
    """Returns the files in a tar.

    A compressed tar allows no random access. It is first decompressed to `scratch_url`, or else to
    a temporary file that lasts as long as this process.
    """
    with archive.open() as stream:
        if not isinstance(stream, igzip.IGzipFile) and not archive.zip_entry:
            return list(_plain_tar_members(stream, archive.name, archive.url))
        if scratch_url is None:
            folder = tempfile.mkdtemp()
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            scratch_url = f"{folder}/plain.tar"
        with storage.atomic_write(scratch_url, durable=False) as draft, draft.open("w+b") as plain:
            shutil.copyfileobj(stream, plain)
            plain.seek(0)
            return list(_plain_tar_members(plain, archive.name, scratch_url))


def _plain_tar_members(
    stream: IO[bytes], tar_name: str, url: str, offset: int = 0
) -> Iterator[File]:
    """Yields the files in an uncompressed tar that starts at byte `offset` of the file at `url`."""
    files: dict[str, File] = {}  # by their path within the tar
    link_targets: dict[str, str] = {}  # a path within the tar, by the link's `File.name`
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=StrictTarInfo) as tar:
        for member in tar:
            if member.isdir() or is_macos_metadata(member.name):
                continue
            name = f"{tar_name}/{printable(member.name).removeprefix('./')}"
            start = offset + member.offset_data
            if not member.isfile():  # a symbolic link, or the second name of a hard-linked file
                base = posixpath.dirname(member.name) if member.issym() else ""
                link_targets[name] = posixpath.normpath(posixpath.join(base, member.linkname))
            elif member.name.endswith(".tar") and (inner := tar.extractfile(member)):
                # ImageNet's training set is a tar that holds one tar for each class.
                yield from _plain_tar_members(inner, name.removesuffix(".tar"), url, start)
            else:
                file = File(name, url, member.size, start, start + member.size)
                files[posixpath.normpath(member.name)] = file
                yield file
    for name, target in link_targets.items():
        yield replace(files[target], name=name) if target in files else File(name, url="")
