"""The names of the three splits. Other spellings are translated where they are read."""

from typing import Literal

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")  # a column of splits holds positions in this

_SPELLINGS: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SPLIT_BY_SPELLING = {word: split for split, words in _SPELLINGS.items() for word in words}


def parse_split(text: str) -> Split | None:
    """Returns the split that a cell, a flag or a folder's name spells, such as "dev" for "Val"."""
    return _SPLIT_BY_SPELLING.get(text.lower().strip(" ."))
