"""The pre-training objective: it runs the model on a batch, and adds up the weighted losses."""

import torch

from trainer.config.training import LossWeights
from trainer.engine.objective import Features, Objective, StepMetrics
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers
from trainer.pretraining import losses
from trainer.pretraining.collate import PretrainBatch


class Pretraining(Objective):
    """E2E + E2R + G2E + KD. The package's docstring explains them, and how to add a loss."""

    def __init__(self, model: KnowledgeClip, teacher: Towers | None, weights: LossWeights) -> None:
        """`teacher` is for KD, which is 0 without one. Frozen towers may be their own teacher."""
        super().__init__()
        self.model = model
        self.teacher = None if teacher is None else teacher.requires_grad_(False)
        self.loss_weights = weights.weights

    def forward(self, batch: PretrainBatch) -> Features:
        """Returns the Y of the queries that `collate` named, and its labels.

        It adds what else needs parameters: E2R's logits, G2E's features and the teacher's output.
        """
        encoded = self.model.encode(batch.inputs.towers)
        features = self.model.fuse(encoded, batch.inputs.fusion)
        gates = self.model.gate(features.pop("edge_r")).float().sigmoid()[:, 0]
        features["relation_logits"] = self.model.relation_logits(features.pop("triplet_r"))
        features["graph_features"] = losses.graph_features(features["nodes"], gates, batch.walks)
        features["log_scale"] = self.model.log_scale.repeat(1)  # `losses` may use no parameter
        if self.teacher is self.model.towers:
            features["teacher"] = encoded.embeddings[batch.teacher.student_rows]
        elif self.teacher is not None:
            inputs = batch.teacher.texts._replace(
                images=batch.inputs.towers.images[batch.teacher.image_rows]
            )
            with torch.no_grad():
                targets = self.teacher(inputs, keep_tokens=False).embeddings
            features["teacher"] = targets[batch.teacher.teacher_rows]
        return features | batch.labels

    def losses(self, features: Features) -> StepMetrics:
        def entities(y: str, identities: str) -> losses.Entities:
            return losses.Entities(features[y], *features[identities].unbind(1))

        scale = features["log_scale"].mean().exp()  # each micro-batch gave a copy
        tails = entities("tails", "tail_identities")
        terms = {
            "e2e": losses.e2e(
                queries=entities("queries", "head_identities"),
                tails=tails,
                relations=features["relations"],
                negated=features["negated"],
                extra_negatives=entities("extra_negatives", "extra_negative_identities"),
                hard_negatives=entities("hard_negatives", "hard_negative_identities"),
                scale=scale,
            ),
            "e2r": losses.e2r(features["relation_logits"], features["relations"]),
            "g2e": losses.g2e(
                features["graph_features"],
                nodes=entities("nodes", "node_identities"),
                subgraphs=features["node_subgraphs"],
                tails=tails,
                scale=scale,
            ),
            "kd": self._kd(features),
        }
        loss = self.weighted_sum(terms)
        is_right = features["relation_logits"].argmax(1) == features["relations"]
        return {"loss": loss, **terms, "relation_accuracy": is_right.float().mean(), "scale": scale}

    def _kd(self, features: Features) -> torch.Tensor:
        if self.teacher is None:
            return features["student"].new_zeros(())
        scale = self.teacher.clip.logit_scale.exp()
        return losses.kd(features["student"], features["teacher"], features["pair_roles"], scale)
