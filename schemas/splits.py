"""The names of the three splits. Other spellings are translated where they are read."""

from typing import Literal

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")  # a column of splits holds positions in this

_SPLIT_BY_SPELLING: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
    "testing": "test",
}


def parse_split(text: str) -> Split | None:
    """Returns the split that a cell, a flag or a folder's name spells, such as "dev" for "Val"."""
    return _SPLIT_BY_SPELLING.get(text.lower().strip(" ."))
