"""Parses and checks the flags of a command.

A command parses its flags before it imports torch, Beam or its own work, so that --help is quick.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import tyro

from schemas.errors import require
from schemas.runtime import allocator

# Options for tyro: a nested field is --steps and not --spec.steps, and no flag takes "None".
TYRO_CONFIG = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)
# Annotates a field called `sources`, so that --source is accepted too.
SOURCES_FLAG = tyro.conf.arg(aliases=["--source"])


def parse[T](command: Callable[..., T], argv: list[str] | None, description: str | None) -> T:
    """Calls a dataclass or function with the flags in `argv`, or in `sys.argv` if it is None."""
    return tyro.cli(command, args=argv, description=description, config=TYRO_CONFIG)


def check_columns_flag(columns: Sequence[str], roles: Sequence[str]) -> None:
    """Checks that each value of --columns is ROLE=HEADING, and that no role is given twice."""
    given_roles = [column.partition("=")[0] for column in columns]
    for column in columns:
        role, _, heading = column.partition("=")
        require(
            heading and role in roles and given_roles.count(role) == 1,
            f"--columns {column} must be ROLE=HEADING, once for a role of: {', '.join(roles)}.",
        )


def refuse_ignored(config: Any, uses: Mapping[str, Sequence[str]], active: Collection[str]) -> None:
    """Raises UserError for a flag that was changed from its default, but would have no effect.

    `uses` maps a field of the dataclass `config` to the sources or tasks that read it. `active`
    names the sources or tasks of this run.
    """
    for flag in fields(config):
        if flag.name in uses and getattr(config, flag.name) != flag.default:
            require(
                any(use in active for use in uses[flag.name]),
                f"--{flag.name.replace('_', '-')} would be ignored: it is only for "
                f"{' or '.join(uses[flag.name])}.",
            )


def require_at_least(config: object, minimum: int, *names: str) -> None:
    """Raises UserError if one of the named fields is below `minimum`. None passes."""
    for name in names:
        value = getattr(config, name)
        require(
            value is None or value >= minimum,
            f"--{name.replace('_', '-')} must be at least {minimum}.",
        )


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Pauses garbage collection during large imports, where it would take a third of the time.

    The imported objects are then frozen, so that later collections skip them. Since heavy work
    follows, this also tunes malloc to reuse buffers.
    """
    atexit.register(_silence_leak_reports)  # before the libraries' handlers, so it runs after them
    allocator.reuse_buffers()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _silence_leak_reports() -> None:
    """Closes off stderr for the interpreter's last moments, after all of a command's messages.

    Triton, which torch imports, would list its frozen objects there as leaks, below the command's
    last line. Collecting them instead would add over a second to every command.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
