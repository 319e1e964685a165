"""The flags of trainer.evaluate and trainer.embed, and those that say where a task's data is."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

import tyro

from schemas.errors import require
from schemas.runtime.cli import (
    SOURCES_FLAG,
    check_columns_flag,
    refuse_ignored,
    require_at_least,
)
from trainer.config.model import BackboneConfig, Precision, check_blend

# The tasks that are read from a data set's files. Each is a module of trainer.tasks.
TaskName = Literal[
    "retrieval", "vqa", "entailment", "classification", "glue", "sugarcrepe", "sugarcrepe_pp"
]


@dataclass(frozen=True)
class LinksConfig:
    """Flags for link prediction."""

    sources: Annotated[tuple[str, ...], SOURCES_FLAG] = ()
    """The graphs to score. By default, all that the shards hold."""
    heads: bool = False
    """Rank the heads too, as published results do. Train with --reverse for that."""
    by_picture: bool = False
    """Represent an entity that has both a text and an image by its image."""


@dataclass(frozen=True)
class TaskData:
    """Where a task's files are."""

    data: str
    """The task's official files (packed or not), a table, or class folders. links: the shards."""
    images: str | None = None
    """The folder or archive of the images, if they are not in --data."""
    split: str | None = None
    """train, dev (or val) or test. By default, fine-tuning takes train, and evaluation takes
    the split that papers report."""
    subset: str | None = None
    """glue: a task, such as SST-2. retrieval: coco or flickr30k. links: one source."""
    templates: tuple[str, ...] = ()
    """classification: prompts such as 'a photo of a {}.', or openai for CLIP's 80."""
    class_names: str | None = None
    """classification: a table with the columns folder and name."""
    answers: int = 3129
    """vqa: how many of the most frequent training answers are candidates."""
    max_skipped: float = 0.05
    """Stop if more than this share of the items has a bad row or image."""
    columns: tuple[str, ...] = ()
    """Which column of a table is which, by heading: image=Photo text=Title. For --class-names,
    folder=... and name=..."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "answers")
        require(0 <= self.max_skipped <= 1, "--max-skipped is a share, between 0 and 1.")
        roles = ("folder", "name") if self.class_names else ("image", "text", "split")
        check_columns_flag(self.columns, roles)

    def check_use_with(self, task: str) -> None:
        """Refuses the flags that `task` would ignore."""
        uses = {
            "images": [name for name in get_args(TaskName) if name != "glue"],
            "columns": ["classification" if self.class_names else "retrieval"],
            "subset": ["glue", "retrieval", "links"],
            "templates": ["classification"],
            "class_names": ["classification"],
            "answers": ["vqa"],
            "max_skipped": get_args(TaskName),
        }
        refuse_ignored(self, uses, [task])


@dataclass(frozen=True)
class EvaluateConfig:
    """The flags of trainer.evaluate."""

    name: tyro.conf.Positional[Literal[TaskName, "links"]]
    """The task."""
    data: TaskData
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP."""
    baseline: str | None = None
    """The model to compare it with. Without it, the CLIP that the checkpoint started from."""
    blend: float | None = None
    """The share of the checkpoint's trained towers in a mean with the CLIP that they started from.
    By default its run's --blend."""
    include_seen: bool = False
    """Score the whole split, even items that a model was trained on. The result says so."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and bf16 on a GPU."""
    json: bool = False
    """Print one JSON object instead of the table."""
    report: str | None = None
    """Write a page of examples to this HTML file."""
    results: str | None = None
    """vqa: write the checkpoint's answers to this file, as the test server takes them."""
    links: LinksConfig = field(default_factory=LinksConfig)
    clip: BackboneConfig = field(default_factory=BackboneConfig)

    def __post_init__(self) -> None:
        require(self.name == "vqa" or not self.results, "--results is for vqa alone.")
        require(self.name != "links" or not self.report, "links has no --report.")
        require(
            self.name == "links" or self.links == LinksConfig(),
            "--sources, --heads and --by-picture are for links alone.",
        )
        require(self.checkpoint or self.blend is None, "--blend needs --checkpoint.")
        check_blend(self.blend)
        self.data.check_use_with(self.name)


@dataclass(frozen=True)
class EmbedConfig:
    """The flags of trainer.embed."""

    data: str
    """A folder or an archive of images; or a table with a column of images, texts or both."""
    output: str
    """The Parquet file to write."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP."""
    images: str | None = None
    """A table's images, if they are not beside it."""
    columns: tuple[str, ...] = ()
    """Which column of a table is which, by heading: image=Photo text=Title."""
    overwrite: bool = False
    """Replace earlier embeddings at --output. Any other file is never replaced."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and bf16 on a GPU."""
    clip: BackboneConfig = field(default_factory=BackboneConfig)
