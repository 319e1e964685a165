"""What every task is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from schemas.errors import require
from schemas.image_ids import ImageId, public_ids
from schemas.io.files import File
from schemas.io.images import Pixels, fit_exactly, open_image
from schemas.runtime.console import describe_item
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import LazyImage, Part
from trainer.tasks.files import Skip, TaskFiles
from trainer.tasks.metrics import Metric, mean


class Example(NamedTuple):
    place: str  # where it was read, for messages
    texts: tuple[str, ...] = ()
    file: File | None = None
    label: Any = None
    group: str = ""  # for figures by group

    @property
    def image(self) -> LazyImage:
        assert self.file
        return image_of(self.file)


class Task(ABC):
    name: str  # tells one data set from another, as a checkpoint's record of fine-tuning does
    default_split: str
    unit = "items"
    is_labelled = True

    def __init__(self, sources: TaskFiles, training: bool) -> None:
        self.sources = sources
        self.split = (
            sources.options.split or ("train" if training else self.default_split)
        ).lower()
        self.examples: list[Example] = []
        self.skipped: list[Skip] = []
        self.digests: dict[File, ImageId] = {}  # of each sound image's bytes, once it is checked
        for item in self.read():
            if isinstance(item, Skip):
                self.skipped.append(item)
            elif all(texts := tuple(" ".join(text.split()) for text in item.texts)):
                self.examples.append(item._replace(texts=texts))
            else:
                self.skipped.append(Skip(item.place, "a text is empty"))

    @abstractmethod
    def read(self) -> Iterator[Example | Skip]:
        """Every row of `self.split`."""

    @abstractmethod
    def matchings(self) -> list[Matching]:
        """For `self.examples` as they now are."""

    def training_matching(self) -> Matching:
        """With one query for each example."""
        return self.matchings()[0]

    def parts(self, matchings: list[Matching]) -> Iterator[Part]:
        """All that the matchings ask about, and the examples' texts that they merge away."""
        yield from (part for m in matchings for query in m.all_queries for part in query.parts)
        yield from (text for example in self.examples for text in example.texts)

    def describe_item(self, example: Example) -> str:
        """For a person to check that the files were understood."""
        image = [describe_item((), example.file.name)] if example.file else []
        shown = ", ".join([*image, *(describe_item([text]) for text in example.texts)])
        return shown if example.label is None else f"{shown}: {self.answer_in_words(example.label)}"

    def answer_in_words(self, label: Any) -> str:
        return str(label)

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        return {"accuracy": mean(results[0].rank == 1)}

    def by_group(self, values: np.ndarray) -> dict[str, Metric]:
        groups = np.array([example.group for example in self.examples])
        return {str(name): mean(values, groups == name) for name in np.unique(groups)}

    def size(self) -> str:
        return f"{len(self.examples):,} {self.unit}"

    def ids(self, file: File) -> list[ImageId]:
        """All that an image is known by: its bytes, and its number in a public data set."""
        official = self.sources.public_ids.get(file)
        return [self.digests[file], *([official] if official else public_ids(file))]

    def need_split(self, *splits: str) -> None:
        require(self.split in splits, f"--split {self.split} is not one of: {', '.join(splits)}.")


def image_of(file: File) -> LazyImage:
    return LazyImage(file, partial(_load, file))


def _load(file: File, size: int) -> Pixels:
    return fit_exactly(open_image(file.read()), size)
