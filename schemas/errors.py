"""The one error that users see, and how commands report it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# An exception from one of these packages means that an object store or the network failed.
_STORAGE_PACKAGES = ("aiobotocore", "aiohttp", "botocore", "fsspec", "gcsfs", "google")

# The extra in pyproject.toml that installs each optional package.
_EXTRA_BY_PACKAGE = {
    "apache_beam": "pipeline",
    "networkx": "pipeline",
    "packaging": "pipeline",
    "polars": "pipeline",
    "requests": "pipeline",
    "wheel": "pipeline",
    "open_clip": "trainer",
    "safetensors": "trainer",
    "scipy": "trainer",
    "timm": "trainer",
    "torch": "trainer",
    "dask": "dask",
    "distributed": "dask",
    "gcsfs": "gcs",
    "google": "dataflow",
    "s3fs": "s3",
    "tensorboard": "tensorboard",
}


class UserError(Exception):
    """A fault in a file or a setting. The message names the place, the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless the condition is true."""
    if not condition:
        raise UserError(message)


def is_user_error(error: BaseException) -> bool:
    """Returns whether the input, the disk or an object store is at fault, and not this program."""
    package = type(error).__module__.partition(".")[0]
    return isinstance(error, UserError | OSError) or package in _STORAGE_PACKAGES


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turns an error that the user can fix into one line on stderr and a non-zero exit status.

    Any other exception is a bug, and keeps its traceback.
    """
    try:
        yield
    except BrokenPipeError:  # the reader of stdout has gone, as under `| head`
        sys.exit(141)  # the shell's status for SIGPIPE
    except ImportError as error:
        # fsspec raises its own ImportError from the one that names the missing module.
        module = getattr(error.__cause__, "name", None) or error.name or ""
        package = module.partition(".")[0]
        if extra := _EXTRA_BY_PACKAGE.get(package):
            sys.exit(f"error: {package} is not installed: pip install 'knowledge-clip[{extra}]'")
        raise
    except Exception as error:
        if is_user_error(error):
            sys.exit(f"error: {error}")
        raise
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)  # the shell's status for SIGINT
