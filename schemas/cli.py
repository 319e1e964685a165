"""How every command starts.

A command imports torch, Beam and its own work only after its flags, so that --help is quick.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import tyro

from schemas import allocator

T = TypeVar("T")

FLAT = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)
SOURCES_FLAG = tyro.conf.arg(aliases=["--source"])


def parse(command: Callable[..., T], argv: list[str] | None, description: str | None) -> T:
    return tyro.cli(command, args=argv, description=description, config=FLAT)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Readies the process for heavy work, and rests the collector, which costs imports a third."""
    allocator.reuse_buffers()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
