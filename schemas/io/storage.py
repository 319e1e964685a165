"""Reading and writing at a path or an fsspec URL."""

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

PARTIAL = ".knowledge-clip-partial-"  # starts the name of a draft


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The file system, and the path in it. fsspec would take a "::" in a name for a URL chain."""
    if "::" not in url or "://" in url.partition("::")[2]:
        return url_to_fs(url)
    fs = filesystem(split_protocol(url)[0] or "file")
    return fs, fs._strip_protocol(url)


def absolute(url: str) -> str:
    fs, path = locate(url)
    return fs.unstrip_protocol(path).removeprefix("file://").rstrip("/")


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def is_local(url: str) -> bool:
    return isinstance(locate(url)[0], LocalFileSystem)


def exists(url: str) -> bool:
    fs, path = locate(url)
    fs.invalidate_cache()  # other processes write here too
    return fs.exists(path)


def size(url: str) -> int | None:
    """None if there is no such file."""
    fs, path = locate(url)
    fs.invalidate_cache()
    try:
        return fs.size(path)
    except FileNotFoundError:
        return None


def list_names(url: str) -> list[str]:
    fs, path = locate(url)
    fs.invalidate_cache()
    if not fs.isdir(path):
        return []
    return sorted(name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, detail=False))


def remove(url: str) -> None:
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        fs.rm(path, recursive=True)


def remove_file(url: str) -> None:
    """Never a folder, and never by a pattern."""
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        fs.rm_file(path)


def remove_drafts(url: str) -> None:
    """What a killed `atomic_write` left in this folder. The caller must be its only writer."""
    for name in list_names(url):
        if name.startswith(PARTIAL):
            remove(join(url, name))


def remove_if_empty(url: str) -> None:
    """A bucket has no empty folders."""
    if is_local(url):
        with suppress(OSError):
            os.rmdir(locate(url)[1])


def move(url: str, target: str) -> None:
    """Within one file system."""
    fs, path = locate(url)
    if is_local(url):
        fs.makedirs(locate(target)[1].rpartition("/")[0], exist_ok=True)
        fs.mv(path, locate(target)[1])
    else:
        fs.cp_file(path, locate(target)[1])
        fs.rm_file(path)


def sha256(url: str) -> str:
    fs, path = locate(url)
    with fs.open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_bytes(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """The whole file, or a range of under 2 GB."""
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
    """A write that finds no room does not say where, and a run writes to several disks."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(f"{path} cannot be written: {os.strerror(error.errno)}.") from error


@contextmanager
def atomic_write(url: str, durable: bool = True) -> Iterator[Path]:
    """Yields a local path to write. The file appears at `url` whole, or not at all.

    If `durable`, that holds through a power cut too, at the cost of waiting for the disk.
    """
    fs, path = locate(url)
    folder = None
    if is_local(url):
        path = os.path.realpath(path)  # a link stays, and leads to the new file
        folder = os.path.dirname(path)
    if folder:
        os.makedirs(folder, exist_ok=True)
    with (
        wrap_disk_full(path if folder else tempfile.gettempdir()),
        tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch,
    ):
        draft = Path(scratch, "file")
        yield draft
        if folder and durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        if folder:
            os.replace(draft, path)
        else:
            fs.put_file(str(draft), path)


def write_bytes(url: str, data: bytes, durable: bool = True) -> None:
    with atomic_write(url, durable) as draft:
        draft.write_bytes(data)
