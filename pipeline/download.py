"""Download a data set's official files. The same command again fetches only what is missing.

Example:

    python -m pipeline.download conceptnet --output data
"""

from dataclasses import dataclass
from pathlib import Path

import tyro

from pipeline.official_files import FILES
from pipeline.sources import Source
from schemas import storage
from schemas.cli import parse
from schemas.console import say
from schemas.errors import UserError, reported, require


@dataclass(frozen=True)
class Command:
    source: tyro.conf.Positional[Source]
    """The data set."""
    output: str
    """The --input of a build. The files go in its folder for this source."""
    limit: int | None = None
    """cc3m: fetch only this many of its 576 tars."""
    mirror: str | None = None
    """An HTTP folder that has the same files under the same names, to use instead."""
    staging: Path = Path("~/.cache/knowledge-clip")
    """Where a file waits until it is whole, if --output is a bucket."""


def download(command: Command) -> None:
    folder = storage.join(command.output, command.source)
    if command.source == "visualsem":
        raise UserError(
            "VisualSem needs a password, which its author sends to researchers: see "
            "https://github.com/iacercalixto/visualsem. Put nodes.v2.json, tuples.v2.json, "
            f"glosses.v2.tgz and images.tgz in {folder}, packed or unpacked."
        )
    require(
        command.limit is None or (command.source == "cc3m" and command.limit > 0),
        "--limit is a number of cc3m's tars, at least 1.",
    )
    require(
        command.staging == Command.staging or not storage.is_local(folder),
        "--staging would be ignored: it is only for an --output in a bucket.",
    )
    files = FILES[command.source][: command.limit]
    if command.mirror:
        files = [file._replace(url=storage.join(command.mirror, file.name)) for file in files]
    from pipeline.fetching import fetch_all

    fetch_all(files, folder, command.staging.expanduser())
    say(f"{folder} is complete.")


def main(argv: list[str] | None = None) -> None:
    with reported():
        download(parse(Command, argv, __doc__))


if __name__ == "__main__":
    main()
