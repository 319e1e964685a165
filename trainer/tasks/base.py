"""The interface between a task and the evaluation flow in trainer/evaluation/setup.py."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from trainer.checkpoint.loading import LoadedModel
from trainer.config.model import Precision
from trainer.config.tasks import EvaluateConfig
from trainer.engine.ranks import World
from trainer.inference.matching import Matching, MatchResult
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Part
from trainer.tasks.metrics import Metrics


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


class EvaluationTask(ABC):
    """What `trainer.evaluate` needs of a task. Most tasks get all of it by subclassing `Task`."""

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
    def seen_note(self, seen: int, included: bool) -> str:
        """Returns a sentence on the `seen` examples, which were either left out or `included`."""

    @abstractmethod
    def caveats(self, models: ModelPair) -> Iterable[str]:
        """Returns sentences on anything else that limits what the result means."""

    @abstractmethod
    def json_fields(self, models: ModelPair, notes: list[str]) -> dict[str, Any]:
        """Returns the fields of --json that differ from task to task."""

    def write_results(self, url: str, scores: Scores) -> None:
        """Writes the file of --results, for a task that has a test server."""
        raise NotImplementedError

    def size(self) -> str:
        """Returns the number of examples in words, such as "436 questions"."""
        return f"{len(self.examples):,} {self.unit}"
