"""What every task is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from schemas.console import in_words
from schemas.errors import require
from schemas.files import File
from schemas.picture_ids import PictureId, public_ids
from schemas.pictures import Pixels, fit_exactly, open_picture
from trainer.matching import Matching, Result
from trainer.model.queries import Part, Picture
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.sources import Skip, Sources


class Example(NamedTuple):
    place: str  # where it was read, for messages
    texts: tuple[str, ...] = ()
    file: File | None = None
    label: Any = None
    group: str = ""  # for figures by group

    @property
    def picture(self) -> Picture:
        assert self.file
        return picture_of(self.file)


class Task(ABC):
    name: str  # tells one data set from another, as a checkpoint's record of fine-tuning does
    default_split: str
    unit = "items"
    is_labelled = True

    def __init__(self, sources: Sources, training: bool) -> None:
        self.sources = sources
        self.split = (
            sources.options.split or ("train" if training else self.default_split)
        ).lower()
        self.examples: list[Example] = []
        self.skipped: list[Skip] = []
        self.digests: dict[File, PictureId] = {}  # of each sound image's bytes, once it is checked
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

    def in_words(self, example: Example) -> str:
        """For a person to check that the files were understood."""
        image = [in_words((), example.file.name)] if example.file else []
        shown = ", ".join([*image, *(in_words([text]) for text in example.texts)])
        return shown if example.label is None else f"{shown}: {self.answer_in_words(example.label)}"

    def answer_in_words(self, label: Any) -> str:
        return str(label)

    def metrics(self, results: list[Result]) -> dict[str, Metric]:
        return {"accuracy": mean(results[0].rank == 1)}

    def by_group(self, values: np.ndarray) -> dict[str, Metric]:
        groups = np.array([example.group for example in self.examples])
        return {str(name): mean(values, groups == name) for name in np.unique(groups)}

    def size(self) -> str:
        return f"{len(self.examples):,} {self.unit}"

    def ids(self, file: File) -> list[PictureId]:
        """All that an image is known by: its bytes, and its number in a public data set."""
        official = self.sources.public_ids.get(file)
        return [self.digests[file], *([official] if official else public_ids(file))]

    def need_split(self, *splits: str) -> None:
        require(self.split in splits, f"--split {self.split} is not one of: {', '.join(splits)}.")


def picture_of(file: File) -> Picture:
    return Picture(file, partial(_load, file))


def _load(file: File, size: int) -> Pixels:
    return fit_exactly(open_picture(file.read()), size)
