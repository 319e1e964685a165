"""How every command starts.

A command imports torch, Beam and its own work only after its flags, so that --help is quick.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import tyro

T = TypeVar("T")

FLAT = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)


def parse(command: Callable[..., T], argv: list[str] | None, description: str | None) -> T:
    return tyro.cli(command, args=argv, description=description, config=FLAT)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Their objects last, so the collector's walks over them would waste a third of the start."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
