"""How every command starts.

A command imports torch, Beam and its own work only after its flags, so that --help is quick.
"""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeVar

import tyro

from schemas.errors import require
from schemas.runtime import allocator

T = TypeVar("T")

FLAT = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)
SOURCES_FLAG = tyro.conf.arg(aliases=["--source"])


def parse(command: Callable[..., T], argv: list[str] | None, description: str | None) -> T:
    return tyro.cli(command, args=argv, description=description, config=FLAT)


def check_headings(words: Sequence[str], roles: Sequence[str]) -> None:
    """Checks the role=heading words of --columns."""
    given = [word.partition("=") for word in words]
    for word, (role, _, heading) in zip(words, given, strict=True):
        require(
            heading and role in roles and sum(other[0] == role for other in given) == 1,
            f"--columns {word} must be ROLE=HEADING, once for a role of: {', '.join(roles)}.",
        )


def refuse_ignored(options: Any, uses: Mapping[str, Sequence[str]], now: Collection[str]) -> None:
    """Refuses a flag that was changed from its default, if none of its `uses` is at hand `now`."""
    for flag in (flag for flag in fields(options) if flag.name in uses):
        require(
            getattr(options, flag.name) == flag.default or set(uses[flag.name]) & set(now),
            f"--{flag.name.replace('_', '-')} would be ignored: it is only for "
            f"{' or '.join(uses[flag.name])}.",
        )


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


def require_at_least(options: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        flag = name.replace("_", "-")
        require(value is None or value >= least, f"--{flag} must be at least {least}.")
