"""The fine-tuning objective, which brings each query nearest to its right candidates."""

import torch
import torch.nn.functional as F

from trainer.engine.objective import Features, Objective, StepMetrics
from trainer.finetuning.batches import FinetuneBatch
from trainer.model.knowledge_clip import KnowledgeClip


class FineTuning(Objective):
    """The loss depends on `kind`, which is the task's `Matching.kind`.

    - labels: cross-entropy over the candidates, with the credits as soft targets.
    - gallery: the same in both directions, as in CLIP.
    - graded: `cosent_loss` on each query's similarity to its one partner.
    """

    def __init__(self, model: KnowledgeClip, kind: str) -> None:
        super().__init__()
        self.model = model
        self.kind = kind

    def forward(self, batch: FinetuneBatch) -> Features:
        return self.model(batch.inputs) | {
            "is_right": batch.is_right.long(),
            "credit": batch.credit,
            "log_scale": self.model.log_scale.repeat(1),  # `losses` may use no parameter
        }

    def losses(self, features: Features) -> StepMetrics:
        scale = features["log_scale"].mean().exp()
        logits = scale * features["queries"] @ features["candidates"].T  # [queries, candidates]
        credit = features["credit"].detach()
        if self.kind == "graded":
            return {"loss": cosent_loss((logits * features["is_right"]).sum(1), credit.sum(1))}
        loss = F.cross_entropy(logits, F.normalize(credit, p=1))
        if self.kind == "gallery":
            loss = (loss + F.cross_entropy(logits.T, F.normalize(credit.T, p=1))) / 2
        return {"loss": loss, "accuracy": credit.gather(1, logits.argmax(1, keepdim=True)).mean()}


def cosent_loss(logits: torch.Tensor, grades: torch.Tensor) -> torch.Tensor:
    """Returns the CoSENT loss (Su 2022): of two pairs, the better graded should be more similar.

    It constrains only the order of the cosines, and not their range, which is narrow for CLIP's
    texts.

    Args:
        logits: [pairs], the scaled cosine of each pair.
        grades: [pairs], the true similarity of each pair.
    """
    # [i, j] is how far pair j scores above pair i. It counts only where i has the better grade.
    violations = (logits[None] - logits[:, None]).masked_fill(grades[:, None] <= grades, -torch.inf)
    return F.pad(violations.flatten(), (1, 0)).logsumexp(0)  # log(1 + sum(exp(violations)))
