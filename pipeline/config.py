"""The flags that decide what a build writes. The manifest records the `Settings`.

The docstring below each field is its text in --help.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import tyro

from schemas.errors import require
from schemas.io import storage
from schemas.runtime.cli import require_at_least

GRAPH = "graph"  # the source name of the user's own graph, which sources/own_graph/ reads
PAIRS = "pairs"  # likewise for the user's own captions, and sources/own_pairs.py


@dataclass(frozen=True)
class OwnDataConfig:
    """A graph or captions of your own. Tables are CSV, TSV or Parquet."""

    graph: str | None = None
    """A table of head, relation and tail. Or a folder of tables called train, dev, test, entities
    and relations, of which only the first is needed."""
    pairs: str | None = None
    """Images with captions: a table of image and text, a JSON file laid out as COCO's captions, or
    a folder that img2dataset wrote."""
    columns: tuple[str, ...] = ()
    """Which column is which. By heading: head=Product tail=Material id=SKU. Or in order, for facts
    without a header: relation head tail, with any other word for a column to pass over.
    Without --graph it is for the table of --pairs: image=Photo text=Title."""
    no_header: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """The first row of the facts is a fact, though it looks like a header."""
    entities: str | None = None
    """A table that gives each id a text, an image or both. Without it, names are their texts."""
    relations: str | None = None
    """A table that gives each relation a phrase. Without it, UsedFor becomes "used for"."""
    images: tuple[str, ...] = ()
    """The folders or archives of your images, if they are not beside the table that names them.
    The table's paths may then be those of another machine."""
    wordnet: str | None = None
    """WordNet's database, as a folder or an archive. With it, the captions of --pairs, --graph and
    COCO get hard negatives and hard positives."""

    def __post_init__(self) -> None:
        for name in ("no_header", "entities", "relations"):
            flag = f"--{name.replace('_', '-')}"
            require(self.graph or not getattr(self, name), f"{flag} needs --graph.")
        for name in ("columns", "images"):
            is_used = self.graph or self.pairs
            require(is_used or not getattr(self, name), f"--{name} needs --graph or --pairs.")

    @property
    def paths(self) -> list[tuple[str, str]]:
        """Each path that is given, after the name of its flag."""
        paths = [
            (name, getattr(self, name))
            for name in ("graph", "pairs", "entities", "relations", "wordnet")
        ]
        paths += [("images", path) for path in self.images]
        return [(name, path) for name, path in paths if path is not None]

    def with_absolute_paths(self) -> "OwnDataConfig":
        absolute: dict[str, Any] = {name: storage.absolute(path) for name, path in self.paths}
        absolute["images"] = tuple(dict.fromkeys(map(storage.absolute, self.images)))
        return replace(self, **absolute)


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    """Decides every random choice. The same input and seed give the same bytes."""
    limit: int | None = None
    """For a quick trial: take at most this many images, or edges, of each source."""
    held_out: float = 0.02
    """The share of each graph kept out of training, half as dev and half as test."""
    triplets_per_image: int = 4
    """Visual Genome: how many relationships to draw from an image."""
    min_box_side: int = 16
    """Visual Genome: leave out boxes with a side of fewer pixels."""
    all_predicates: bool = False
    """Visual Genome: keep every predicate, not only the 50 of VG150."""
    hard_negatives: bool = False
    """Visual Genome: add true phrases about regions, each with hard negatives."""
    max_per_relation: int = 23_400
    """ConceptNet: keep this many edges of a relation at most, the heaviest first."""
    triplets_per_node: int = 1
    """VisualSem: how many of its edges each node draws."""
    triplets_per_subgraph: int = 8
    """ConceptNet, VisualSem and --graph: grow one subgraph for this many training triplets."""
    image_size: int = 224
    """The side of stored images, in pixels."""
    jpeg_quality: int = 99
    """The quality of stored images. Below 99, their embeddings drift from the originals'."""
    images_per_shard: int = 2_000
    """About how many images a shard holds. A shard of texts has ten times as many records."""

    def __post_init__(self) -> None:
        require(0 <= self.held_out < 1, "--held-out must be at least 0 and less than 1.")
        require(1 <= self.jpeg_quality <= 100, "--jpeg-quality must be between 1 and 100.")
        require(16 <= self.image_size <= 2048, "--image-size must be between 16 and 2048.")
        require_at_least(
            self,
            1,
            "limit",
            "triplets_per_image",
            "min_box_side",
            "max_per_relation",
            "triplets_per_node",
            "triplets_per_subgraph",
            "images_per_shard",
        )
