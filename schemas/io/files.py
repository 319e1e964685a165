"""An input file, either loose or inside an archive, and the ways to read it."""

import codecs
import io
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, Self

import msgspec
import pyarrow as pa
from isal import igzip, isal_zlib

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.io.images import MAX_IMAGE_BYTES, UNREADABLE_SUFFIXES, BadImage

# The limit for a file that is read whole into memory. The largest official JSON file has 0.74 GB.
MAX_BYTES_AT_ONCE = 2 * 10**9
TAR_EXTENSIONS = r"tar|tgz|tar\.gz"
# Matches an archive's suffix within the name of a member, such as ".zip" in val.zip/dog/1.jpg.
ARCHIVE_SUFFIX = re.compile(rf"\.(zip|{TAR_EXTENSIONS})(?=/)", re.IGNORECASE)
_WEB_PAGE = re.compile(rb"<(!doctype\s|html[\s>]|\?xml\s|!--)", re.IGNORECASE)

# What the libraries raise for a file that is unreadable, cut short or damaged.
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
    """What it takes to read one member of a zip without its central directory."""

    name: str  # as the zip spells it
    is_deflated: bool  # if not, it is stored uncompressed
    crc: int  # of the uncompressed bytes


class File(msgspec.Struct, frozen=True, gc=False):
    """Where to find one input file. It holds no content, so millions can pass between workers."""

    name: str  # as messages and the list of rejects show it, such as data/val.zip/dog/1.jpg
    url: str  # of the file, or of the archive that holds it; empty for a broken link
    size: int = 0  # in bytes, once it is out of its archive
    start: int | None = None  # its byte range within the archive; None for a loose file
    end: int | None = None
    zip_entry: ZipEntry | None = None  # only for a member of a zip

    @classmethod
    def at(cls, url: str) -> "File":
        """Returns the loose file at `url`, which must exist."""
        require(storage.exists(url), f"{url} does not exist.")
        return cls(printable(url), url, storage.size(url) or 0)

    @property
    def in_archive(self) -> bool:
        return self.start is not None

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def unpacked_name(self) -> str:
        """Its name if each archive were a folder: val.zip/dog/1.jpg is val/dog/1.jpg."""
        return ARCHIVE_SUFFIX.sub("", self.name)

    @property
    def name_beside_archive(self) -> str:
        """Its name if its archive were unpacked in place: data/val.zip/1.jpg is data/1.jpg.

        An archive that is itself the input stays as the top folder: val.zip/1.jpg is val/1.jpg.
        """
        suffix = ARCHIVE_SUFFIX.search(self.name) if self.in_archive else None
        if suffix is None:
            return self.name
        parent, slash, _ = self.name[: suffix.start()].rpartition("/")
        return parent + self.name[suffix.end() :] if slash else self.unpacked_name

    @contextmanager
    def wrap_read_errors(self) -> Iterator[None]:
        """Turns any failure to read this file into a UserError that names it."""
        require(self.url, f"{self.name} cannot be read: it is a broken link, or not a file.")
        try:
            yield
        except _READ_ERRORS as error:
            raise UserError(
                f"{self.name} cannot be read ({error}). If its download was cut short, "
                "or saved an error page, download it again."
            ) from error

    def read(self) -> bytes:
        """Returns the content, with one request for just its bytes, even from an archive."""
        with self.wrap_read_errors():
            data = storage.read_bytes(self.url, self.start, self.end)
            return _unzip(data, self.zip_entry, self.size) if self.zip_entry else data

    @contextmanager
    def open(self, block_size: int | None = None) -> Iterator[IO[bytes]]:
        """Yields a stream of the content, decompressed if it is gzipped.

        Gzip is told by the first bytes and not by the name, which VisualSem and browsers both get
        wrong. `block_size` is how much an object store is asked for at a time.
        """
        fs, path = storage.locate(self.url)
        with self.wrap_read_errors(), ExitStack() as stack:
            in_tar = self.in_archive and not self.zip_entry
            stream = stack.enter_context(
                io.BytesIO(self.read()) if in_tar else fs.open(path, "rb", block_size)
            )
            if self.zip_entry:
                stream = stack.enter_context(zipfile.ZipFile(stream).open(self.zip_entry.name))
            is_gzipped = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            yield stack.enter_context(igzip.open(stream)) if is_gzipped else stream

    def read_image(self) -> bytes:
        """Returns the bytes of an image file, or raises BadImage if this one file is at fault.

        A failing object store or a damaged archive affects many images, and raises UserError.
        """
        if not self.url:
            raise BadImage("image_missing")
        if self.size > MAX_IMAGE_BYTES:
            raise BadImage("image_too_large")
        if self.name.lower().endswith(UNREADABLE_SUFFIXES):
            raise BadImage("format_not_supported")
        try:
            return self.read()
        except UserError as error:
            is_loose_on_disk = not self.in_archive and storage.is_local(self.url)
            if is_loose_on_disk and isinstance(
                error.__cause__, PermissionError | IsADirectoryError
            ):
                raise BadImage("image_unreadable") from error
            raise

    def read_lines(self) -> list[str]:
        """Returns the lines of a UTF-8 text file, with any kind of line ending turned into \\n."""
        with self.open() as stream:
            data = stream.read()
        try:
            return io.StringIO(data.decode("utf-8-sig"), newline=None).readlines()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UserError(f"{self.name}, line {line}: not UTF-8. Save it as UTF-8.") from error

    def read_json[T](self, kind: type[T]) -> T:
        """Returns the whole file, parsed as JSON of the type `kind`."""
        require(self.size <= MAX_BYTES_AT_ONCE, f"{self.name} is over the limit of 2 GB for JSON.")
        return parse_json(self.name, self.read(), kind)

    def check_not_web_page(self) -> None:
        """Raises UserError if the file is a saved login or error page. It reads only the start."""
        if not self.zip_entry:
            with self.wrap_read_errors():
                _refuse_web_page(self.name, storage.read_bytes(self.url, 0, min(self.size, 200)))

    def stream_tar(self) -> Iterator[tuple[str, bytes]]:
        """Yields the name and the content of every file in this tar, in one pass."""
        with (
            self.open() as stream,
            tarfile.open(fileobj=stream, mode="r|", tarinfo=StrictTarInfo) as tar,
        ):
            while (member := tar.next()) is not None:
                tar.members.clear()  # type: ignore[attr-defined]  # or it would keep millions
                if member.isfile() and not is_macos_metadata(member.name):
                    require(
                        member.size <= MAX_BYTES_AT_ONCE,
                        f"{self.name}: {member.name} is over the limit of 2 GB.",
                    )
                    yield printable(member.name), tar.extractfile(member).read()  # type: ignore[union-attr]
            while stream.read(1 << 20):  # read to the end, where gzip checks its checksum
                pass


def _unzip(data: bytes, entry: ZipEntry, size: int) -> bytes:
    """Returns the `size` bytes of a zip member, from `data` that starts at its local header."""
    # The header has 30 bytes. The last four give the lengths of two fields that follow it.
    start = 30 + sum(struct.unpack_from("<HH", data, 26))
    # Negative window bits mean raw deflate. The limit stops a member that lies about its size.
    content = (
        isal_zlib.decompressobj(-zlib.MAX_WBITS).decompress(data[start:], size + 1)
        if entry.is_deflated
        else data[start : start + size]
    )
    if isal_zlib.crc32(content) != entry.crc:
        raise zipfile.BadZipFile("wrong CRC")
    return content


class StrictTarInfo(tarfile.TarInfo):
    """Raises an error for a missing or broken header, which `tarfile` takes for the tar's end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]  # the true end
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from error


def is_macos_metadata(path: str) -> bool:
    """Returns whether this is one of the extra files that macOS names after a real file."""
    return "__MACOSX/" in path or path.rpartition("/")[2].startswith("._")


def printable(name: str) -> str:
    """Returns a file name as valid Unicode. Bytes that are not UTF-8 become escapes like \\xe9."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def is_web_page(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is HTML or XML, as an error page is."""
    return bool(_WEB_PAGE.match(start.removeprefix(codecs.BOM_UTF8).lstrip()))


def _refuse_web_page(name: str, start: bytes) -> None:
    require(
        not is_web_page(start),
        f"{name} is a web page: the download probably saved a login or error page.",
    )


def parse_json[T](name: str, data: bytes, kind: type[T]) -> T:
    """Parses the content of the file `name` as JSON of the type `kind`, or raises UserError.

    Parsing is lax, so 7.0 and "7" count as 7. pandas writes ids as floats wherever some are null.
    """
    _refuse_web_page(name, data[:200])
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} is not laid out as the official file is: {error}.") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{name} is not whole, valid JSON in UTF-8: {error}.") from error


def parse_item[T](raw: msgspec.Raw, kind: type[T]) -> T | None:
    """Parses one item of a JSON file as laxly as `parse_json`, or returns None if it is faulty.

    The caller can then reject that item alone, and not the whole file.
    """
    try:
        return msgspec.json.decode(raw, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError):
        return None
