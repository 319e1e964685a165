"""Build shards of triplets and subgraphs from the data sets in a folder, or from your own graph.

Flags that are not listed here go to Beam. Examples:

    python -m pipeline.build --input data --output out/shards
    python -m pipeline.build --graph facts.csv --entities products.csv --output out/shards
"""

import gc
import logging
from dataclasses import dataclass, field, replace
from typing import Annotated

import tyro

from pipeline.config import OwnGraphConfig, Settings
from pipeline.sources import GRAPH, SOURCES, Source
from schemas.errors import exit_on_user_error, require
from schemas.io import storage
from schemas.runtime.cli import FLAT, SOURCES_FLAG, heavy_imports, refuse_ignored
from schemas.runtime.console import say

WITH_IMAGES = ("visualsem", "visual_genome", "cc3m", "coco", GRAPH)
SOURCES_OF_FLAG = {
    **dict.fromkeys(
        ["triplets_per_image", "min_box_side", "all_predicates", "hard_negatives"],
        ("visual_genome",),
    ),
    "max_per_relation": ("conceptnet",),
    "triplets_per_node": ("visualsem",),
    "triplets_per_subgraph": ("conceptnet", "visualsem", GRAPH),
    "exclude": WITH_IMAGES,
}


@dataclass(frozen=True)
class BuildConfig:
    output: str
    """Where the shards go. An unfinished build there is continued."""
    input: str | None = None
    """Holds any of visualsem/, visual_genome/, conceptnet/, cc3m/ and coco/, as downloaded."""
    sources: Annotated[tuple[Source, ...], SOURCES_FLAG] = ()
    """The sources to build. By default, all that --input holds."""
    exclude: str | None = None
    """A file that lists further images to keep out, one a line: coco:391895, flickr:1000092795,
    visual_genome:7, or the name or path of a file."""
    overwrite: bool = False
    """Replace a finished build at --output, once the new one is whole."""
    max_rejected: float = 0.1
    """Fail if more than this share of a source's selected rows is rejected as faulty."""
    threads: int | None = None
    """Threads that work on one shard's images. By default enough to keep all cores busy."""
    own: OwnGraphConfig = field(default_factory=OwnGraphConfig)
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self) -> None:
        require(self.input or self.own.graph, "give --input, --graph or both.")
        require(self.input or not self.sources, "--sources needs --input.")
        require(0 <= self.max_rejected <= 1, "--max-rejected is a share, between 0 and 1.")
        require(self.threads is None or self.threads > 0, "--threads must be at least 1.")


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config, beam_flags = tyro.cli(
            BuildConfig, args=argv, description=__doc__, config=FLAT, return_unknown_args=True
        )
        build(config, beam_flags)


def build(config: BuildConfig, beam_flags: list[str]) -> None:
    logging.getLogger().addFilter(lambda record: "apitools" not in record.getMessage())
    with heavy_imports():
        from pipeline.job.launch import launch
        from pipeline.job.runners import beam_options, refuse_unreachable
        from pipeline.job.transforms import Job
        from pipeline.output.build_folder import BuildFolder
        from pipeline.planning.exclusions import Exclusions, read_exclusions
        from pipeline.shards.stats import print_accounts
        from schemas.io.files import File
        from schemas.manifest import read_manifest

    # Plans make millions of small objects and no cycles, so the collector only costs time.
    gc.set_threshold(200_000, 50, 100)
    options = beam_options(beam_flags)
    paths = {"input": config.input, **vars(config.own)}
    given = {name: path for name, path in paths.items() if isinstance(path, str)}
    urls = {name: storage.absolute(path) for name, path in given.items()}
    output_url = storage.absolute(config.output)
    taken = [f"{urls['input']}/{name}/" for name in SOURCES if config.input]
    require(
        output_url not in urls.values() and not f"{output_url}/".startswith(tuple(taken)),
        f"--output {config.output} is among the input. Choose a folder of its own.",
    )
    refuse_unreachable(options, **urls, output=output_url)
    for name, path in given.items():
        require(storage.exists(path), f"--{name} {path} does not exist.")
    input_url = urls.pop("input", None)
    sources = _find_sources(config.input, config.sources) if config.input else ()
    sources += (GRAPH,) if config.own.graph else ()
    for flags in (config, config.settings):
        refuse_ignored(flags, SOURCES_OF_FLAG, sources)
    excluded = Exclusions()
    if config.exclude:
        has_own_names = bool({GRAPH, "cc3m", "visualsem"} & set(sources))
        excluded = read_exclusions(File.at(config.exclude), has_own_names)
    build_folder = BuildFolder(output_url)
    job = Job(
        input_url,
        build_folder,
        sources,
        config.settings,
        excluded,
        config.max_rejected,
        config.threads,
        replace(config.own, **urls),  # type: ignore[arg-type]
    )
    if launch(job, options, config.overwrite):
        print_accounts(read_manifest(output_url))


def _find_sources(folder: str, asked: tuple[Source, ...]) -> tuple[str, ...]:
    present = storage.list_names(folder)
    wanted = [name for name in SOURCES if name in (asked or SOURCES)]
    absent = ", ".join(f"{name}/" for name in wanted if name not in present)
    found = tuple(name for name in wanted if name in present)
    require(
        found and not (asked and absent),
        f"--input {folder} holds no {absent}. Each data set goes in a folder of that name.",
    )
    if absent:
        say(f"Not found in {folder}: {absent}")
    return found


if __name__ == "__main__":
    main()
