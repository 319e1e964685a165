"""What the training loop needs from a kind of training, such as pre-training or fine-tuning."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainer.model.knowledge_clip import KnowledgeClip

Features = dict[str, Tensor]  # each is [rows, ...], and the number of rows may differ by name
StepMetrics = dict[str, Tensor]  # scalars, still on the device


class Objective(nn.Module, ABC):
    """A model with its loss, in two halves.

    Between the halves, `TrainStep` concatenates the features of all micro-batches and ranks. So a
    contrastive loss sees the whole global batch, however that was divided.
    """

    model: KnowledgeClip
    loss_weights: Mapping[str, float] = {}  # of the terms of "loss", which the progress bar shows

    @abstractmethod
    def forward(self, batch: Any) -> Features:
        """Returns the features and labels of one micro-batch. Each costs one all-gather."""

    @abstractmethod
    def losses(self, features: Features) -> StepMetrics:
        """Returns the metrics of the global batch, of which "loss" is minimised and all are logged.

        It must use no trainable parameter: those get their gradients only through the features.
        """

    def weighted_sum(self, terms: StepMetrics) -> Tensor:
        return torch.stack([term * self.loss_weights[name] for name, term in terms.items()]).sum()


class SumOfObjectives(Objective):
    """Trains one model on several objectives at once. A batch is a list, with one for each."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        super().__init__()
        self.model = objectives[0].model
        self.objectives: Any = nn.ModuleList(objectives)
        self.loss_weights = {k: v for part in objectives for k, v in part.loss_weights.items()}

    def forward(self, batch: Sequence[Any]) -> Features:
        """The objectives' features must have different names."""
        by_objective = (part(inputs) for part, inputs in zip(self.objectives, batch, strict=True))
        return {name: x for features in by_objective for name, x in features.items()}

    def losses(self, features: Features) -> StepMetrics:
        by_objective = [part.losses(features) for part in self.objectives]
        total = torch.stack([metrics["loss"] for metrics in by_objective]).sum()
        merged = {name: x for metrics in by_objective for name, x in metrics.items()}
        return merged | {"loss": total}


class TrainSpec(NamedTuple):
    """The objective, the data and the evaluation of a run."""

    objective: Objective
    # Given (step, index, count), returns micro-batch `index` of the `count` that make up the step's
    # global batch. It runs in the loader's workers, and must depend on its arguments alone.
    make_batch: Callable[[int, int, int], Any]
    # Given the number of steps done, returns fields for the log, such as passes over the data.
    data_progress: Callable[[int], dict[str, Any]]
    # Returns a row of held-out metrics for each source. It runs on the main rank.
    evaluate: Callable[[], list[dict[str, Any]]] | None = None
    evaluate_every: int = 1000


def sum_of_specs(specs: Sequence[TrainSpec]) -> TrainSpec:
    """Returns a spec whose steps each take a batch of every one. It logs as the first does."""
    if len(specs) == 1:
        return specs[0]
    return specs[0]._replace(
        objective=SumOfObjectives([spec.objective for spec in specs]),
        make_batch=partial(_make_each, [spec.make_batch for spec in specs]),
    )


def _make_each(makers: Sequence[Callable[..., Any]], *position: int) -> list[Any]:
    return [make_batch(*position) for make_batch in makers]
