"""Reads and writes a model's files, at a path or a URL, with a check of their SHA-256."""

import hashlib
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from schemas.errors import UserError, require
from schemas.io import storage


def write_file(url: str, content: bytes | Mapping[str, Tensor]) -> str:
    """Writes bytes, or tensors as safetensors, atomically. Returns the file's SHA-256."""
    with storage.atomic_write(url) as draft:
        if isinstance(content, bytes):
            draft.write_bytes(content)
        else:
            draft.touch()
            default_mode = draft.stat().st_mode
            try:
                save_file({name: tensor.contiguous() for name, tensor in content.items()}, draft)
            except SafetensorError as error:
                raise UserError(f"{url} cannot be written: {error}") from error
            draft.chmod(default_mode)  # safetensors makes its files readable by their owner alone
        return storage.sha256(str(draft))


def read_bytes(url: str, sha256: str | None) -> bytes:
    """Reads a whole file, and checks it against `sha256` if that is given."""
    require(storage.exists(url), f"{url} is missing.")
    data = storage.read_bytes(url)
    check_hash(url, hashlib.sha256(data).hexdigest(), sha256)
    return data


def read_tensors(url: str, sha256: str | None = None) -> dict[str, Tensor]:
    """Reads the tensors to the CPU, and checks the file against `sha256` if that is given.

    safetensors has no checksum of its own, so damaged weights would otherwise load silently.
    """
    fs, path = storage.locate(url)
    require(fs.exists(path), f"{url} is missing.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        storage.wrap_disk_full(scratch),
        ThreadPoolExecutor(1) as thread,
    ):
        local_path = path if storage.is_local(url) else f"{scratch}/file"
        if local_path != path:
            fs.get_file(path, local_path)
        hashing = thread.submit(storage.sha256, local_path) if sha256 else None
        try:
            # Copies, because the file is memory-mapped and a later save may prune it.
            tensors = {name: tensor.clone() for name, tensor in load_file(local_path).items()}
        except SafetensorError as error:
            raise UserError(f"{url} cannot be read: {error}") from error
        check_hash(url, hashing.result() if hashing else None, sha256)
        return tensors


def check_hash(url: str, actual: str | None, recorded: str | None) -> None:
    """Raises a UserError if the hashes differ. Earlier formats recorded none, which passes."""
    require(
        recorded in (None, actual),
        f"{url} is damaged: its SHA-256 is not the one that was recorded. Restore it from a copy. "
        "If you remove this checkpoint's folder, a run resumes from the one before.",
    )
