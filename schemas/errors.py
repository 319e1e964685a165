"""The one error that users see, and how commands report it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_STORE_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "fsspec", "gcsfs", "google")

# The extra that brings each optional package.
_EXTRAS = {
    **dict.fromkeys(["apache_beam", "networkx", "polars", "requests", "wheel"], "pipeline"),
    **dict.fromkeys(["open_clip", "safetensors", "scipy", "torch"], "trainer"),
    **{"dask": "dask", "distributed": "dask", "gcsfs": "gcs", "s3fs": "s3"},
    **{"google": "dataflow", "tensorboard": "tensorboard"},
}


class UserError(Exception):
    """A fault in a file or a setting. The message names the place, the cause and the way out."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def is_user_error(error: BaseException) -> bool:
    """A fault of the input, the disk or the store, not of this program."""
    package = type(error).__module__.partition(".")[0]
    return isinstance(error, UserError | OSError) or package in _STORE_CLIENTS


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turn what a user can mend into one line on stderr and a non-zero exit."""
    try:
        yield
    except BrokenPipeError:  # as under `| head`
        sys.exit(141)
    except ImportError as error:
        missing = getattr(error.__cause__, "name", None) or error.name or ""
        extra = _EXTRAS.get(missing := missing.partition(".")[0])
        if extra is None:
            raise
        sys.exit(f"error: {missing} is not installed: pip install 'knowledge-clip[{extra}]'")
    except Exception as error:
        if not is_user_error(error):
            raise
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
