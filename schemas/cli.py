"""How every command reads its flags.

A command imports torch, Beam and its own work only after this, so that --help answers at once.
"""

from collections.abc import Callable
from typing import TypeVar

import tyro

T = TypeVar("T")

FLAT = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)


def parse(command: Callable[..., T], argv: list[str] | None, description: str | None) -> T:
    return tyro.cli(command, args=argv, description=description, config=FLAT)
