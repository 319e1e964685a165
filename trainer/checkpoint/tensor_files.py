"""safetensors files, at a path or a URL."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from schemas.errors import UserError, require
from schemas.io import storage


def write_tensors(url: str, tensors: Mapping[str, Tensor]) -> str:
    """Returns the file's SHA-256."""
    with storage.atomic_write(url) as draft, _blamed(url, "written"):
        draft.touch()
        mode = draft.stat().st_mode
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, draft)
        draft.chmod(mode)  # safetensors leaves its files readable by their owner alone
        return storage.sha256(str(draft))


def read_tensors(url: str, sha256: str | None = None) -> dict[str, Tensor]:
    """safetensors has no checksum of its own, so damaged weights would load in silence."""
    fs, path = storage.locate(url)
    require(fs.exists(path), f"{url} is missing.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        storage.wrap_disk_full(scratch),
        _blamed(url, "read"),
    ):
        if not storage.is_local(url):
            fs.get_file(path, path := f"{scratch}/file")
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(storage.sha256, path) if sha256 else None
            # Copies: the file is mapped, and a later save removes it.
            tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
            check_hash(url, found.result() if found else None, sha256)
            return tensors


def check_hash(url: str, found: str | None, recorded: str | None) -> None:
    require(
        recorded in (None, found),
        f"{url} is damaged: its SHA-256 is not the one that was recorded. Restore it from a copy. "
        "A run goes on from the checkpoint before, if this one's folder is removed.",
    )


@contextmanager
def _blamed(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise UserError(f"{url} cannot be {verb}: {error}") from error
