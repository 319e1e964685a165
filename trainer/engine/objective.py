"""What the training loop needs from a kind of training."""

from typing import Any

from torch import Tensor, nn

from trainer.model.knowledge_clip import KnowledgeClip

Features = dict[str, Tensor]


class Objective(nn.Module):
    """A step has two halves, and ranks and micro-batches meet between them.

    `forward` turns a piece of the batch into rows of features, and may use any parameter.
    `losses` takes all pieces' rows, concatenated, and uses none.
    """

    model: KnowledgeClip

    def forward(self, batch: Any) -> Features:
        raise NotImplementedError

    def losses(self, features: Features) -> dict[str, Tensor]:
        """Scalars to log. The one called "loss" is minimised."""
        raise NotImplementedError
