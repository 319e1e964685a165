"""safetensors files, at a path or a URL."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fsspec import url_to_fs
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from schemas import storage
from schemas.errors import UserError, require


def write_tensors(url: str, tensors: Mapping[str, Tensor]) -> None:
    with storage.committed(url) as draft, _blamed(url, "written"):
        draft.touch()
        mode = draft.stat().st_mode
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, draft)
        draft.chmod(mode)  # safetensors leaves its files readable by their owner alone


def read_tensors(url: str) -> dict[str, Tensor]:
    fs, path = url_to_fs(url)
    require(fs.exists(path), f"{url} is missing.")
    with tempfile.TemporaryDirectory() as scratch, storage.filling(scratch), _blamed(url, "read"):
        if not storage.is_local(url):
            fs.get_file(path, path := f"{scratch}/file")
        # Copies: the file is mapped, and a later save removes it.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}


@contextmanager
def _blamed(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise UserError(f"{url} cannot be {verb}: {error}") from error
