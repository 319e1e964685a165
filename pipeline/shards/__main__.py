"""Inspect a finished build. Example:

python -m pipeline.shards verify out/shards
"""

import tyro

from schemas.errors import reported


def stats(url: str, /, json: bool = False) -> None:
    """Print what each source stored, and what became of its rows.

    Example: python -m pipeline.shards stats out/shards --json

    Args:
        url: The output of pipeline.build.
        json: Print one JSON object instead of tables.
    """
    from pipeline.shards.stats import print_stats

    print_stats(url, json)


def verify(url: str, /) -> None:
    """Read everything back, and exit non-zero if anything is wrong.

    Example: python -m pipeline.shards verify out/shards

    Args:
        url: The output of pipeline.build.
    """
    from pipeline.shards.verify import verify_build

    verify_build(url)


def main(argv: list[str] | None = None) -> None:
    with reported():
        commands = {"stats": stats, "verify": verify}
        tyro.extras.subcommand_cli_from_dict(commands, args=argv, description=__doc__)


if __name__ == "__main__":
    main()
