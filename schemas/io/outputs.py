"""Protects users' files: a command replaces only a file that shows that this package wrote it."""

from collections.abc import Callable

from schemas.errors import UserError, require
from schemas.io import storage


def foreign_file_error(url: str) -> UserError:
    """Returns the error for a file that has the name of an output, but that we did not write."""
    return UserError(
        f"{url} is in the way: nothing shows that knowledge-clip wrote it as it now is. "
        "Move or delete it, or choose another output."
    )


def check_replaceable(url: str, is_ours: Callable[[str], bool]) -> None:
    """Raises UserError unless `url` is free, an empty file, or a file that `is_ours` accepts."""
    fs, path = storage.locate(url)
    if storage.exists(url):
        require(fs.isfile(path), f"{url} is a folder or a device. Give the name of a file.")
        if storage.size(url) and not is_ours(url):
            raise foreign_file_error(url)
