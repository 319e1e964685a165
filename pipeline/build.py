"""Build shards of triplets and subgraphs from the data sets in a folder, or from your own data.

Flags that are not listed here go to Beam. Examples:

    python -m pipeline.build --input data --output out/shards
    python -m pipeline.build --graph facts.csv --entities products.csv --output out/shards
    python -m pipeline.build --pairs captions.csv --images photos.zip --output out/shards
"""

import gc
import logging
from dataclasses import dataclass, field
from typing import Annotated

import tyro

from pipeline.config import GRAPH, PAIRS, OwnDataConfig, Settings
from pipeline.sources import SOURCES, Source
from schemas.errors import exit_on_user_error, require
from schemas.io import storage
from schemas.runtime.cli import SOURCES_FLAG, TYRO_CONFIG, heavy_imports, refuse_ignored
from schemas.runtime.console import say

# The sources that use each flag. A flag is refused if none of them is being built.
SOURCES_OF_FLAG = {
    "triplets_per_image": ("visual_genome",),
    "min_box_side": ("visual_genome",),
    "all_predicates": ("visual_genome",),
    "hard_negatives": ("visual_genome",),
    "max_per_relation": ("conceptnet",),
    "triplets_per_node": ("visualsem",),
    "triplets_per_subgraph": ("conceptnet", "visualsem", GRAPH),
    "wordnet": ("coco", GRAPH, PAIRS),
    "exclude": ("visualsem", "visual_genome", "cc3m", "coco", GRAPH, PAIRS),
}


@dataclass(frozen=True)
class BuildConfig:
    """The flags of `python -m pipeline.build`."""

    output: str
    """Where the shards go. An unfinished build there is resumed."""
    input: str | None = None
    """Holds any of visualsem/, visual_genome/, conceptnet/, cc3m/ and coco/, as downloaded."""
    sources: Annotated[tuple[Source, ...], SOURCES_FLAG] = ()
    """The sources to build. By default, all that --input holds."""
    exclude: str | None = None
    """A file that lists further images to keep out, one a line: coco:391895, flickr:1000092795,
    visual_genome:7, or the name or path of a file."""
    overwrite: bool = False
    """Replace a finished build at --output, once the new one is complete."""
    max_rejected: float = 0.1
    """Fail if more than this share of a source's selected rows is rejected as faulty."""
    threads: int | None = None
    """Threads that work on one shard's images. By default enough to keep all cores busy."""
    own_data: OwnDataConfig = field(default_factory=OwnDataConfig)
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self) -> None:
        has_own = self.own_data.graph or self.own_data.pairs
        require(self.input or has_own, "give at least one of --input, --graph and --pairs.")
        require(self.input or not self.sources, "--sources needs --input.")
        require(0 <= self.max_rejected <= 1, "--max-rejected is a share, between 0 and 1.")
        require(self.threads is None or self.threads > 0, "--threads must be at least 1.")

    @property
    def input_paths(self) -> list[tuple[str, str]]:
        """Each path that the job will read, after the name of its flag."""
        return ([] if self.input is None else [("input", self.input)]) + self.own_data.paths


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config, beam_flags = tyro.cli(
            BuildConfig,
            args=argv,
            description=__doc__,
            config=TYRO_CONFIG,
            return_unknown_args=True,
        )
        build(config, beam_flags)


def build(config: BuildConfig, beam_flags: list[str]) -> None:
    """Checks the flags, runs the job, and prints what became of each source's rows."""
    # Importing Beam without its Google Cloud extra logs a warning about apitools.
    logging.getLogger().addFilter(lambda record: "apitools" not in record.getMessage())
    with heavy_imports():
        from pipeline.job.launch import launch
        from pipeline.job.runners import beam_options, refuse_unreachable
        from pipeline.job.stages import Job
        from pipeline.output.build_folder import BuildFolder
        from pipeline.planning.exclusions import Exclusions, read_exclusions
        from pipeline.shards.stats import print_row_counts
        from schemas.manifest import read_manifest
    # Planning makes millions of small objects and no cycles, so garbage collection only costs time.
    gc.set_threshold(200_000, 50, 100)

    options = beam_options(beam_flags)
    refuse_unreachable(options, [*config.input_paths, ("output", config.output)])
    _check_paths(config)
    sources = _choose_sources(config)
    # The paths are made absolute, since a worker may run in another working directory.
    job = Job(
        output=BuildFolder(storage.absolute(config.output)),
        sources=sources,
        input=config.input and storage.absolute(config.input),
        own_data=config.own_data.with_absolute_paths(),
        settings=config.settings,
        excluded=read_exclusions(config.exclude, sources) if config.exclude else Exclusions(),
        max_rejected=config.max_rejected,
        threads=config.threads,
    )
    if launch(job, options, config.overwrite):
        print_row_counts(read_manifest(job.output.url))


def _check_paths(config: BuildConfig) -> None:
    """Checks that the output is no input, nor inside a data set, and that every input exists."""
    output = storage.absolute(config.output)
    inputs = [storage.absolute(path) for _, path in config.input_paths]
    data_sets = [storage.join(config.input, name) for name in SOURCES if config.input]
    data_sets += filter(None, [config.own_data.pairs])
    require(
        output not in inputs
        and not any(f"{output}/".startswith(f"{storage.absolute(url)}/") for url in data_sets),
        f"--output {config.output} is among the input. Choose a folder of its own.",
    )
    for flag, path in config.input_paths:
        require(storage.exists(path), f"--{flag} {path} does not exist.")


def _choose_sources(config: BuildConfig) -> tuple[str, ...]:
    """Returns the sources to build, and refuses any flag that none of them would use."""
    sources = _find_data_sets(config.input, config.sources) if config.input else ()
    if config.own_data.graph:
        sources += (GRAPH,)
    if config.own_data.pairs:
        sources += (PAIRS,)
    for flags in (config, config.own_data, config.settings):
        refuse_ignored(flags, SOURCES_OF_FLAG, sources)
    return sources


def _find_data_sets(folder: str, requested: tuple[Source, ...]) -> tuple[str, ...]:
    """Returns the `requested` data sets, which the folder must hold, or else all that it holds."""
    listing = storage.list_names(folder)
    wanted = [name for name in SOURCES if name in (requested or SOURCES)]
    present = tuple(name for name in wanted if name in listing)
    if missing := ", ".join(f"{name}/" for name in wanted if name not in listing):
        require(
            present and not requested,
            f"--input {folder} holds no {missing}. Each data set goes in a folder of that name.",
        )
        say(f"Not found in {folder}: {missing}")
    return present


if __name__ == "__main__":
    main()
