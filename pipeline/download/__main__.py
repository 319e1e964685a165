"""Download a data set's official files. The same command again fetches only what is missing.

Example:

    python -m pipeline.download conceptnet --output data
"""

from dataclasses import dataclass
from pathlib import Path

import tyro

from pipeline.download.remote_files import FILES
from pipeline.sources import Source
from schemas.errors import UserError, exit_on_user_error, require
from schemas.io import storage
from schemas.runtime.cli import parse
from schemas.runtime.console import say


@dataclass(frozen=True)
class DownloadConfig:
    """The flags of `python -m pipeline.download`."""

    source: tyro.conf.Positional[Source]
    """The data set."""
    output: str
    """The --input of a build. The files go in its folder for this source."""
    limit: int | None = None
    """cc3m: fetch only this many of its 576 tars."""
    mirror: str | None = None
    """An HTTP folder that has the same files under the same names, to use instead."""
    staging: Path = Path("~/.cache/knowledge-clip")
    """Where a file waits until it is complete, if --output is a bucket."""


def download(config: DownloadConfig) -> None:
    """Checks the flags, and downloads the files that the data set's folder lacks."""
    folder = storage.join(config.output, config.source)
    if config.source == "visualsem":
        raise UserError(
            "VisualSem needs a password, which its author sends to researchers: see "
            "https://github.com/iacercalixto/visualsem. Put nodes.v2.json, tuples.v2.json, "
            f"glosses.v2.tgz and images.tgz in {folder}, packed or unpacked."
        )
    require(
        config.limit is None or (config.source == "cc3m" and config.limit > 0),
        "--limit is a number of cc3m's tars, at least 1.",
    )
    require(
        config.staging == DownloadConfig.staging or not storage.is_local(folder),
        "--staging would be ignored: it is only for an --output in a bucket.",
    )
    files = FILES[config.source][: config.limit]
    if config.mirror:
        files = [file._replace(url=storage.join(config.mirror, file.name)) for file in files]
    from pipeline.download.fetch import fetch_all  # late, so that --help needs no extra

    fetch_all(files, folder, config.staging.expanduser())
    say(f"{folder} is complete.")


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        download(parse(DownloadConfig, argv, __doc__))


if __name__ == "__main__":
    main()
