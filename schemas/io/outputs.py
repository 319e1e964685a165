"""A command replaces a file only if the file itself shows that this package wrote it."""

from collections.abc import Callable

from schemas.errors import UserError, require
from schemas.io import storage


def not_ours(url: str) -> UserError:
    return UserError(
        f"{url} is in the way: nothing shows that knowledge-clip wrote it as it now is. "
        "Move or delete it, or choose another output."
    )


def check_replaceable(url: str, is_ours: Callable[[str], bool]) -> None:
    """Refuses what is no file, and a file with content that `is_ours` does not recognise."""
    fs, path = storage.locate(url)
    if storage.exists(url):
        require(fs.isfile(path), f"{url} is a folder or a device. Give the name of a file.")
        if storage.size(url) and not is_ours(url):
            raise not_ours(url)
