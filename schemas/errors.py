"""The one error that users see, and how commands report it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A fault in a file or a setting. The message names the place, the cause and the way out."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


@contextmanager
def reported() -> Iterator[None]:
    """Turn what a user can mend into one line on stderr and a non-zero exit."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
