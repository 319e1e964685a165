"""Download a data set's official files. The same command again fetches only what is missing.

Example:

    python -m pipeline.download conceptnet --output data
"""

from pathlib import Path

from pipeline.download.remote_files import FILES
from pipeline.sources import Source
from schemas.errors import UserError, exit_on_user_error, require
from schemas.io import storage
from schemas.runtime.cli import parse
from schemas.runtime.console import say

DEFAULT_STAGING = Path("~/.cache/knowledge-clip")


def download(
    source: Source,
    /,
    output: str,
    limit: int | None = None,
    mirror: str | None = None,
    staging: Path = DEFAULT_STAGING,
) -> None:
    """Checks the flags, and downloads the files that the data set's folder lacks.

    Args:
        source: The data set.
        output: The --input of a build. The files go in its folder for this source.
        limit: cc3m: fetch only this many of its 576 tars.
        mirror: An HTTP folder that has the same files under the same names, to use instead.
        staging: Where a file waits until it is complete, if --output is a bucket.
    """
    folder = storage.join(output, source)
    if source == "visualsem":
        raise UserError(
            "VisualSem needs a password, which its author sends to researchers: see "
            "https://github.com/iacercalixto/visualsem. Put nodes.v2.json, tuples.v2.json, "
            f"glosses.v2.tgz and images.tgz in {folder}, packed or unpacked."
        )
    require(source in FILES, f"{source} has no download address. Put its files in {folder}.")
    require(
        limit is None or (source == "cc3m" and limit > 0),
        "--limit is a number of cc3m's tars, at least 1.",
    )
    require(
        staging == DEFAULT_STAGING or not storage.is_local(folder),
        "--staging would be ignored: it is only for an --output in a bucket.",
    )
    files = FILES[source][:limit]
    if mirror:
        files = [file._replace(url=storage.join(mirror, file.name)) for file in files]
    from pipeline.download.fetch import fetch_all  # late, so that --help needs no extra

    fetch_all(files, folder, staging.expanduser())
    say(f"{folder} is complete.")


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        parse(download, argv, __doc__)


if __name__ == "__main__":
    main()
