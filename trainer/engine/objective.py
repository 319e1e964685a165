"""What the training loop needs from a kind of training, such as pre-training or fine-tuning."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
