"""Reading and writing at a path or an fsspec URL."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fsspec import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from schemas.errors import UserError

PARTIAL = ".partial-"


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def is_local(url: str) -> bool:
    return isinstance(url_to_fs(url)[0], LocalFileSystem)


def exists(url: str) -> bool:
    fs, path = url_to_fs(url)
    fs.invalidate_cache()  # other processes write here too
    return fs.exists(path)


def size(url: str) -> int | None:
    """None if there is no such file."""
    fs, path = url_to_fs(url)
    fs.invalidate_cache()
    try:
        return fs.size(path)
    except FileNotFoundError:
        return None


def list_names(url: str) -> list[str]:
    fs, path = url_to_fs(url)
    fs.invalidate_cache()
    if not fs.isdir(path):
        return []
    return sorted(name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, detail=False))


def remove(url: str) -> None:
    fs, path = url_to_fs(url)
    with suppress(FileNotFoundError):
        fs.rm(path, recursive=True)


def read_bytes(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """The whole file, or a range of under 2 GB."""
    fs, path = url_to_fs(url)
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
def filling(path: str | Path) -> Iterator[None]:
    """A write that finds no room does not say where, and a run writes to several disks."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(f"{path} cannot be written: {os.strerror(error.errno)}.") from error


@contextmanager
def committed(url: str, durable: bool = True) -> Iterator[Path]:
    """Yields a local path to write. The file appears at `url` whole, or not at all.

    If `durable`, that holds through a power cut too, at the cost of waiting for the disk.
    """
    fs, path = url_to_fs(url)
    folder = os.path.dirname(path) if is_local(url) else None
    if folder:
        os.makedirs(folder, exist_ok=True)
    with (
        filling(path if folder else tempfile.gettempdir()),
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
    with committed(url, durable) as draft:
        draft.write_bytes(data)
