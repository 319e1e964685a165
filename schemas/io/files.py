"""An input file, loose or inside an archive, and the ways to read it."""

import codecs
import io
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, Self, TypeVar

import msgspec
import pyarrow as pa
from isal import igzip, isal_zlib

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.images import MAX_IMAGE_BYTES, UNREADABLE_SUFFIXES, BadImage

T = TypeVar("T")

MAX_JSON_BYTES = 2 * 10**9  # the largest official file has 0.74 GB
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz)(?=/)", re.IGNORECASE)  # within a name
_WEB_PAGE = re.compile(rb"<(!doctype\s|html[\s>]|\?xml\s|!--)", re.IGNORECASE)

# 7.0 and "7" count as 7: pandas writes ids the first way wherever some are null.
_decode = partial(msgspec.json.decode, strict=False)

_READ_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    struct.error,
    zlib.error,
    isal_zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    pa.ArrowInvalid,
)


class ZipEntry(msgspec.Struct, frozen=True, gc=False):
    name: str
    deflated: bool
    packed_size: int
    crc: int


class File(msgspec.Struct, frozen=True, gc=False):
    """Small enough to pass between workers by the million."""

    name: str  # as messages and the list of rejects show it
    url: str  # of the file, or of the archive that holds it; empty if there is nothing to read
    size: int = 0  # unpacked
    start: int | None = None  # the byte range within an archive
    end: int | None = None
    zip_entry: ZipEntry | None = None

    @classmethod
    def at(cls, url: str) -> "File":
        require(storage.exists(url), f"{url} does not exist.")
        return cls(printable(url), url, storage.size(url) or 0)

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def unpacked_name(self) -> str:
        """Its name if each archive were a folder: val.zip/dog/1.jpg is val/dog/1.jpg."""
        return ARCHIVE_SUFFIX.sub("", self.name)

    @property
    def name_beside_archive(self) -> str:
        """Its name if its archive were unpacked in place: data/val.zip/1.jpg is data/1.jpg."""
        archive = ARCHIVE_SUFFIX.search(self.name) if self.start is not None else None
        if archive is None:
            return self.name
        before = self.name[: self.name.rfind("/", 0, archive.start()) + 1]
        return before + self.name[archive.end() + 1 :] if before else self.unpacked_name

    @contextmanager
    def wrap_read_errors(self) -> Iterator[None]:
        """Names this file in any failure to read it."""
        require(self.url, f"{self.name} cannot be read: it is a broken link, or not a file.")
        try:
            yield
        except _READ_ERRORS as error:
            raise UserError(
                f"{self.name} cannot be read ({error}). If its download was cut short, "
                "or saved an error page, download it again."
            ) from error

    def read(self) -> bytes:
        """One request for exactly the bytes needed, also from a zip."""
        with self.wrap_read_errors():
            data = storage.read_bytes(self.url, self.start, self.end)
            if (entry := self.zip_entry) is None:
                return data
            start = 30 + sum(struct.unpack_from("<HH", data, 26))  # past the local header
            data = data[start : start + entry.packed_size]
            if entry.deflated:
                data = isal_zlib.decompressobj(-15).decompress(data, self.size + 1)
            if isal_zlib.crc32(data) != entry.crc:
                raise zipfile.BadZipFile("wrong CRC")
            return data

    @contextmanager
    def open(self, block_size: int | None = None) -> Iterator[IO[bytes]]:
        """A stream, with any gzip undone: VisualSem and browsers both mislabel theirs."""
        fs, path = storage.locate(self.url)
        with self.wrap_read_errors(), ExitStack() as stack:
            in_tar = self.start is not None and not self.zip_entry
            stream = stack.enter_context(
                io.BytesIO(self.read()) if in_tar else fs.open(path, "rb", block_size)
            )
            if self.zip_entry:
                stream = stack.enter_context(zipfile.ZipFile(stream).open(self.zip_entry.name))
            gzipped = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            yield stack.enter_context(igzip.open(stream)) if gzipped else stream

    def read_image(self) -> bytes:
        """Raises BadImage, without reading, if it is missing or beyond the limit."""
        if not self.url or self.size > MAX_IMAGE_BYTES:
            raise BadImage("image_too_large" if self.url else "image_missing")
        if self.name.lower().endswith(UNREADABLE_SUFFIXES):
            raise BadImage("format_not_supported")
        try:
            return self.read()
        except UserError as error:  # a store that fails, or a bad archive, is not one bad image
            is_loose = self.start is None and storage.is_local(self.url)
            if is_loose and isinstance(error.__cause__, PermissionError | IsADirectoryError):
                raise BadImage("image_unreadable") from error
            raise

    def read_lines(self) -> list[str]:
        with self.open() as stream:
            data = stream.read()
        try:
            return io.StringIO(data.decode("utf-8-sig"), newline=None).readlines()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UserError(f"{self.name}, line {line}: not UTF-8. Save it as UTF-8.") from error

    def read_json(self, kind: type[T]) -> T:
        require(self.size <= MAX_JSON_BYTES, f"{self.name} is over the limit of 2 GB for JSON.")
        return parse_json(self.name, self.read(), kind)

    def check_start(self) -> None:
        """Finds a saved login page without reading the whole file."""
        if not self.zip_entry:
            with self.wrap_read_errors():
                _refuse_web_page(self.name, storage.read_bytes(self.url, 0, min(self.size, 200)))

    def stream_tar(self) -> Iterator[tuple[str, bytes]]:
        """Every file of a tar, in one pass."""
        with self.open() as stream:
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=StrictHeader) as tar:
                while (member := tar.next()) is not None:
                    tar.members.clear()  # type: ignore[attr-defined]  # it would keep millions
                    if member.isfile() and not is_litter(member.name):
                        require(
                            member.size <= MAX_JSON_BYTES,
                            f"{self.name}: {member.name} is over the limit of 2 GB.",
                        )
                        content = tar.extractfile(member)
                        assert content is not None
                        yield printable(member.name), content.read()
            while stream.read(1 << 20):  # a gzip's checksum comes last
                pass


class StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a missing or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]  # the true end
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from error


def is_litter(path: str) -> bool:
    """Whether it is metadata that macOS keeps under a real file's name."""
    return "__MACOSX/" in path or path.rpartition("/")[2].startswith("._")


def printable(name: str) -> str:
    """A file's name as valid Unicode. Bytes that are not UTF-8 become escapes such as \\xe9."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def is_web_page(start: bytes) -> bool:
    """Whether a file that starts with these bytes is HTML or XML, as a server's error page is."""
    return bool(_WEB_PAGE.match(start.removeprefix(codecs.BOM_UTF8).lstrip()))


def _refuse_web_page(name: str, start: bytes) -> None:
    require(
        not is_web_page(start),
        f"{name} is a web page: the download probably saved a login or error page.",
    )


def parse_json(name: str, data: bytes, kind: type[T]) -> T:
    _refuse_web_page(name, data[:200])
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return _decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} is not laid out as the official file is: {error}.") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{name} is not whole, valid JSON in UTF-8: {error}.") from error


def parse_item(raw: msgspec.Raw, kind: type[T]) -> T | None:
    """One item of a JSON file, or None, so that a bad item costs only itself."""
    try:
        return _decode(raw, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None
