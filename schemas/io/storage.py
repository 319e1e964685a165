"""Reads and writes files. Every `url` is a local path, or an fsspec URL such as s3://bucket/key.

Other processes write to the same places, so look-ups bypass fsspec's cache of listings.
"""

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fsspec import AbstractFileSystem, filesystem, url_to_fs
from fsspec.core import split_protocol
from fsspec.implementations.local import LocalFileSystem

from schemas.errors import UserError

# The start of the name of the temporary folder of an `atomic_write`.
DRAFT_PREFIX = ".knowledge-clip-partial-"


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """Returns the file system of a URL, and the path within it."""
    if "::" not in url or "://" in url.partition("::")[2]:
        return url_to_fs(url)
    # The "::" is part of a file name, but fsspec would take it for a chain of URLs.
    fs = filesystem(split_protocol(url)[0] or "file")
    return fs, fs._strip_protocol(url)


def absolute(url: str) -> str:
    """Returns an absolute path or a full URL, with no slash at the end."""
    fs, path = locate(url)
    return fs.unstrip_protocol(path).removeprefix("file://").rstrip("/")


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def is_local(url: str) -> bool:
    return isinstance(locate(url)[0], LocalFileSystem)


def exists(url: str) -> bool:
    fs, path = locate(url)
    fs.invalidate_cache()
    return fs.exists(path)


def size(url: str) -> int | None:
    """Returns the size of a file in bytes, or None if there is no such file."""
    fs, path = locate(url)
    fs.invalidate_cache()
    try:
        return fs.size(path)
    except FileNotFoundError:
        return None


def list_names(url: str) -> list[str]:
    """Returns the sorted names directly within a folder, or none if there is no such folder."""
    fs, path = locate(url)
    fs.invalidate_cache()
    children = fs.ls(path, detail=False) if fs.isdir(path) else []
    return sorted(child.rstrip("/").rpartition("/")[2] for child in children)


def remove(url: str) -> None:
    """Removes a file or a whole folder, if it exists."""
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        fs.rm(path, recursive=True)


def remove_file(url: str) -> None:
    """Removes one file, if it exists. Unlike `remove`, it takes no folder and expands no glob."""
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        fs.rm_file(path)


def remove_drafts(url: str) -> None:
    """Removes what a killed `atomic_write` left in a folder. The caller must be its only writer."""
    for name in list_names(url):
        if name.startswith(DRAFT_PREFIX):
            remove(join(url, name))


def remove_if_empty(url: str) -> None:
    """Removes a local folder if it is empty. A bucket has no empty folders."""
    if is_local(url):
        with suppress(OSError):
            os.rmdir(locate(url)[1])


def move(url: str, target: str) -> None:
    """Moves a file within one file system."""
    fs, path = locate(url)
    if is_local(url):
        fs.makedirs(locate(target)[1].rpartition("/")[0], exist_ok=True)
        fs.mv(path, locate(target)[1])
    else:
        fs.cp_file(path, locate(target)[1])
        fs.rm_file(path)


def sha256(url: str) -> str:
    """Returns the SHA-256 of a file in hexadecimal, without holding the file in memory."""
    fs, path = locate(url)
    with fs.open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_bytes(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """Returns a whole file, or its bytes from `start` to `end`, which must be under 2 GB."""
    fs, path = locate(url)
    if not isinstance(fs, LocalFileSystem):
        return fs.cat_file(path, start=start, end=end)
    # fsspec makes twice the system calls here, and after each a thread must win back the GIL.
    with open(path, "rb", buffering=0) as file:
        return (
            file.readall()
            if end is None
            else os.pread(file.fileno(), end - (start or 0), start or 0)
        )


@contextmanager
def wrap_disk_full(path: str | Path) -> Iterator[None]:
    """Turns a full disk or quota into a UserError that names `path`.

    The system's own error does not say where, and a run writes to several disks.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(f"{path} cannot be written: {os.strerror(error.errno)}.") from error


@contextmanager
def atomic_write(url: str, durable: bool = True) -> Iterator[Path]:
    """Yields a local path to write a draft to. The file then appears at `url` whole, or not at all.

    If `durable`, that holds through a power cut too, at the cost of waiting for the disk.
    """
    fs, path = locate(url)
    folder = None  # of a local file; the draft of an upload goes to the system's temporary folder
    if is_local(url):
        path = os.path.realpath(path)  # a link stays, and leads to the new file
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
    with (
        wrap_disk_full(path if folder else tempfile.gettempdir()),
        tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as scratch,
    ):
        draft = Path(scratch, "file")
        yield draft
        if folder:
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            os.replace(draft, path)
        else:
            fs.put_file(str(draft), path)


def write_bytes(url: str, data: bytes, durable: bool = True) -> None:
    """Writes a whole file with `atomic_write`."""
    with atomic_write(url, durable) as draft:
        draft.write_bytes(data)
