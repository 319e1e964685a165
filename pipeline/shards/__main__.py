"""Inspect a finished build. Example:

python -m pipeline.shards verify out/shards
"""

from typing import Annotated

import tyro

from schemas.errors import exit_on_user_error, require
from schemas.runtime.cli import SOURCES_FLAG

DEFAULT_SAMPLE = 3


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


def show(
    url: str,
    key: str | None = None,
    /,
    sample: int = DEFAULT_SAMPLE,
    sources: Annotated[tuple[str, ...], SOURCES_FLAG] = (),
    seed: int = 0,
    save: str | None = None,
) -> None:
    """Print one record, or a sample, as JSON Lines. Only those records are read.

    Example: python -m pipeline.shards show out/shards coco-pairs-00000-000007

    Args:
        url: The output of pipeline.build.
        key: A record's key. Without it, a random sample.
        sample: How many records to draw.
        sources: Draw from these sources only.
        seed: Decides the sample.
        save: Also write the records' images to this folder.
    """
    from pipeline.shards.show import show_records

    require(
        not key or (sample, sources, seed) == (DEFAULT_SAMPLE, (), 0),
        "--sample, --sources and --seed would be ignored: a key names one record.",
    )
    show_records(url, key, sample, sources, seed, save)


def report(url: str, /, output: str = "report.html", seed: int = 0) -> None:
    """Write one self-contained page of triplets, subgraphs, distributions and rejects.

    Example: python -m pipeline.shards report out/shards --output report.html

    Args:
        url: The output of pipeline.build.
        output: The page to write.
        seed: Decides which records it shows.
    """
    from pipeline.shards.report import write_report

    write_report(url, output, seed)


def main(argv: list[str] | None = None) -> None:
    """Runs one subcommand. Each imports its module only when called, so that --help is quick."""
    with exit_on_user_error():
        commands: dict = {"stats": stats, "show": show, "verify": verify, "report": report}
        tyro.extras.subcommand_cli_from_dict(commands, args=argv, description=__doc__)


if __name__ == "__main__":
    main()
