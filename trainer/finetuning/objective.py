"""The fine-tuning objective: bring each query nearest to its right candidates."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.engine.objective import Features, Objective
from trainer.finetuning.batches import FinetuneBatch
from trainer.model.knowledge_clip import KnowledgeClip


class FineTuning(Objective):
    def __init__(self, model: KnowledgeClip, kind: str) -> None:
        super().__init__()
        self.model, self.kind = model, kind

    def forward(self, batch: FinetuneBatch) -> Features:
        labels = {"right": batch.right.long(), "worth": batch.worth}
        return self.model(batch.inputs) | labels | {"log_scale": self.model.log_scale.repeat(1)}

    def losses(self, features: Features) -> dict[str, Tensor]:
        scale, worth = features["log_scale"].mean().exp(), features["worth"].detach()
        logits = scale * features["queries"] @ features["candidates"].T
        if self.kind == "graded":
            return {"loss": ordering_loss((logits * features["right"]).sum(1), worth.sum(1))}
        loss = F.cross_entropy(logits, F.normalize(worth, p=1))
        if self.kind == "gallery":
            loss = (loss + F.cross_entropy(logits.T, F.normalize(worth.T, p=1))) / 2
        return {"loss": loss, "accuracy": worth.gather(1, logits.argmax(1, keepdim=True)).mean()}


def ordering_loss(logits: Tensor, grades: Tensor) -> Tensor:
    """CoSENT (Su 2022): of any two pairs, the better graded should be the more similar.

    It asks nothing of the cosines' range, which for CLIP's texts is narrow.
    """
    wrong_way = (logits[None] - logits[:, None]).masked_fill(grades[:, None] <= grades, -torch.inf)
    return F.pad(wrong_way.flatten(), (1, 0)).logsumexp(0)
