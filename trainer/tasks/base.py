"""The two base classes of tasks.

`Task` is the interface: all that the flow in trainer/evaluation/setup.py asks of a task.
`MatchingTask` implements it for a data set whose queries choose among candidates, and can also be
fine-tuned on. Every task but link prediction is a `MatchingTask`.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.errors import require
from schemas.image_ids import ImageId, public_ids
from schemas.io.files import File
from schemas.io.row_stats import RejectNote
from schemas.runtime.console import describe_item
from schemas.seen_data import example_hashes
from schemas.splits import Split, parse_split
from trainer.checkpoint.checkpoints import UNKNOWN_TEXTS
from trainer.checkpoint.loading import LoadedModel
from trainer.config.model import Precision
from trainer.config.tasks import EvaluateConfig, TaskData
from trainer.engine.ranks import World
from trainer.inference.matching import Matching, MatchResult, solve
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import LazyImage, Part
from trainer.tasks.files import TaskFiles, lazy_image
from trainer.tasks.metrics import Metrics, mean

SKIPS_SHOWN = 20  # by evaluation, whose --json has the whole list. Fine-tuning shows them all


class ModelPair(NamedTuple):
    """The two models that are compared. The field names are their roles in the output."""

    checkpoint: LoadedModel
    baseline: LoadedModel


class Predictions(NamedTuple):
    """What each model chose in one matching."""

    matching: Matching
    checkpoint: MatchResult
    baseline: MatchResult


@dataclass(frozen=True)
class Scores:
    """A task's metrics on a set of examples, in a form that the bootstrap can resample."""

    metrics: dict[str, Metrics]  # by role: checkpoint, baseline, and any further baseline
    clusters: Sequence[Hashable]  # one for each example. Equal ones are resampled together
    has_intervals: bool = True
    counts: dict[str, int] = field(default_factory=dict)  # reported too, such as "entities"
    divided_by: str = ""  # what tells the subsets apart, such as "relation"
    subsets: dict[str, "Scores"] = field(default_factory=dict)
    parts: Iterable[Part] = ()  # all that was embedded, so that cut texts can be counted
    predictions: Sequence[Predictions] = ()  # for --report and --results


class Task(ABC):
    """What `trainer.evaluate` needs of a task. Most tasks subclass `MatchingTask` instead."""

    name: str  # tells one data set from another, also in a checkpoint's record of fine-tuning
    split: str  # as results spell it
    examples: list[Any]  # the flow removes those that a model was trained on
    unit = "items"  # what messages call the examples
    scale = 100  # metrics are shares from 0 to 1, and are reported multiplied by this
    decimals = 2  # in the table
    legend: Sequence[str] = ()  # lines that explain the table
    is_labelled = True
    has_report = True

    @classmethod
    @abstractmethod
    def for_evaluation(cls, config: EvaluateConfig, world: World) -> Self:
        """Reads the split that the flags ask for."""

    @abstractmethod
    def find_seen(self, models: ModelPair) -> np.ndarray:
        """Returns, for each example, whether either model was trained on it."""

    @abstractmethod
    def score(self, models: Sequence[KnowledgeClip], precision: Precision) -> Scores:
        """Scores the examples. The checkpoint is `models[0]`, and the baseline `models[-1]`."""

    @abstractmethod
    def all_seen_message(self) -> str:
        """Returns the error for when a model was trained on every example."""

    @abstractmethod
    def caveats(self, models: ModelPair) -> Iterable[str]:
        """Returns sentences on what limits the result, besides seen examples and cut texts."""

    @abstractmethod
    def json_fields(self, models: ModelPair, notes: list[str]) -> dict[str, Any]:
        """Returns the fields of --json that differ from task to task."""

    def write_results(self, url: str, scores: Scores) -> None:
        """Writes the file of --results, for a task that has a test server."""
        raise NotImplementedError

    def size(self) -> str:
        """Returns the number of examples in words, such as "436 questions"."""
        return f"{len(self.examples):,} {self.unit}"


class Example(NamedTuple):
    """One row of a data set."""

    place: str  # where it was read, for messages
    texts: tuple[str, ...] = ()
    file: File | None = None  # its image
    label: Any = None
    label_in_words: str = ""  # for the preview of the first examples
    group: str = ""  # for metrics by group

    @property
    def image(self) -> LazyImage:
        assert self.file
        return lazy_image(self.file)

    def describe(self) -> str:
        """Returns the example in words, for a person to check that the files were understood."""
        image = [describe_item((), self.file.name)] if self.file else []
        shown = ", ".join([*image, *(describe_item([text]) for text in self.texts)])
        return f"{shown}: {self.label_in_words}" if self.label_in_words else shown


class MatchingTask(Task):
    """A data set that can be evaluated and fine-tuned on. Subclasses write `read` and `matchings`.

    Creating one reads the split, skips and lists the examples that cannot be used, and prints what
    was understood.
    """

    examples: list[Example]
    default_split: Split  # for evaluation
    dev_name = "dev"  # how this task's results spell the dev split

    def __init__(self, options: TaskData, training: bool, world: World) -> None:
        self.options = options
        self.files = TaskFiles(options)
        self.split = (options.split or ("train" if training else self.default_split)).lower()
        examples = list(self._with_valid_texts())
        # The hash of each valid image's bytes.
        self.digests = self.files.check_images(
            [(e.place, e.file) for e in examples if e.file], world
        )
        self.examples = [e for e in examples if not e.file or e.file in self.digests]
        world.say(self.files.input_report(max_skips=None if training else SKIPS_SHOWN))
        self.files.check_skips(len(self.examples), self.split, world)
        world.say(f"{self.name}, {self.split}: {self.size()}, such as:")
        for example in self.examples[:3]:
            world.say(f"  {example.describe()}")

    # What a subclass defines.

    @abstractmethod
    def read(self) -> Iterator[Example]:
        """Yields the good rows of the split, and reports each bad one to `self.files.skip`."""

    @abstractmethod
    def matchings(self) -> list[Matching]:
        """Returns the queries, candidates and right answers of the current `self.examples`."""

    def training_matching(self) -> Matching:
        """Returns the matching to fine-tune on, which has one query for each example."""
        return self.matchings()[0]

    def metrics(self, results: list[MatchResult]) -> Metrics:
        """Returns one model's metrics, given its result for each of the matchings."""
        return {"accuracy": mean(results[0].rank == 1)}

    # Helpers for subclasses and for fine-tuning.

    def need_split(self, *offered: str) -> str:
        """Returns the split as train, dev, test or all, and refuses one that is not `offered`."""
        split = parse_split(self.split) or self.split
        choices = ", ".join(map(self.spell_split, offered))
        require(split in offered, f"--split {self.split} is not one of: {choices}.")
        self.split = self.spell_split(split)
        return split

    def spell_split(self, split: str) -> str:
        return self.dev_name if split == "dev" else split

    def by_group(self, values: np.ndarray) -> Metrics:
        """Returns the mean of the examples' `values` within each `Example.group`."""
        groups = np.array([example.group for example in self.examples])
        return {str(name): mean(values, groups == name) for name in np.unique(groups)}

    def ids(self, file: File) -> list[ImageId]:
        """Returns an image's ids: the hash of its bytes, then its number in a public data set."""
        official = self.files.public_ids.get(file)
        return [self.digests[file], *([official] if official else public_ids(file))]

    def parts(self, matchings: list[Matching]) -> Iterator[Part]:
        """Yields the matchings' texts and images, and the texts that they merged as duplicates."""
        yield from (part for m in matchings for query in m.all_queries for part in query.parts)
        yield from (text for example in self.examples for text in example.texts)

    @property
    def skipped(self) -> list[RejectNote]:
        """The bad rows and images, followed by the files that were passed over."""
        return self.files.stats.reject_notes()

    # The steps of the evaluation flow. `Task` describes them.

    @classmethod
    def for_evaluation(cls, config: EvaluateConfig, world: World) -> Self:
        return cls(config.data, training=False, world=world)

    def find_seen(self, models: ModelPair) -> np.ndarray:
        """An example is known by its image or, in a task without images, by its texts."""
        seen = models.checkpoint.seen | models.baseline.seen
        if not self.digests:
            return np.isin(example_hashes(example.texts for example in self.examples), seen.facts)
        ids = {file: self.ids(file) for file in self.digests}
        seen_ids = seen.images_among(id for file_ids in ids.values() for id in file_ids)
        seen_files = {file for file in ids if not seen_ids.isdisjoint(ids[file])}
        return np.array([example.file in seen_files for example in self.examples])

    def score(self, models: Sequence[KnowledgeClip], precision: Precision) -> Scores:
        matchings = self.matchings()
        results = solve(models, matchings, precision)
        return Scores(
            {"checkpoint": self.metrics(results[0]), "baseline": self.metrics(results[-1])},
            clusters=[example.file or example.place for example in self.examples],
            parts=self.parts(matchings),
            predictions=list(map(Predictions, matchings, results[0], results[-1])),
        )

    def all_seen_message(self) -> str:
        return (
            f"a model was trained on the {'images' if self.digests else 'texts'} of all "
            f"{len(self.examples):,} items of {self.name}, {self.split}. "
            "Score another --split, build with --exclude, or pass --include-seen."
        )

    def caveats(self, models: ModelPair) -> Iterator[str]:
        if self._may_include_seen(models):
            yield (
                "NOT KNOWN TO BE CLEAN: a model was fine-tuned on texts before 0.4.0, and does not "
                "list them."
            )
        if self.skipped:
            yield f"Skipped {len(self.skipped):,} items or files. --json lists them."

    def json_fields(self, models: ModelPair, notes: list[str]) -> dict[str, Any]:
        return {
            "models": {
                role: {"name": loaded.name, "standing": loaded.fine_tuning_status}
                for role, loaded in models._asdict().items()
            },
            "size": self.size(),
            "may_include_seen": self._may_include_seen(models),
            "skipped": [skip._asdict() for skip in self.skipped],
        }

    def _may_include_seen(self, models: ModelPair) -> bool:
        """A model of an earlier format does not list the texts that it was fine-tuned on."""
        return not self.digests and any(UNKNOWN_TEXTS in model.unlisted_data for model in models)

    def _with_valid_texts(self) -> Iterator[Example]:
        """Reads the examples, tidies their white space, and skips those with an empty text."""
        for example in self.read():
            texts = tuple(" ".join(text.split()) for text in example.texts)
            if all(texts):
                yield example._replace(texts=texts)
            else:
                self.files.skip(example.place, "a text is empty")


def task_class(name: str) -> Any:
    """Returns the `TASK` of trainer.tasks.<name>. Only the task that is asked for is imported."""
    return import_module(f"trainer.tasks.{name}").TASK
