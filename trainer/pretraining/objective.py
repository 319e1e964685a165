"""The pre-training objective: E2E + E2R + G2E + KD."""

import torch
from torch import Tensor

from trainer.config.training import LossWeights
from trainer.engine.objective import Features, Objective
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers
from trainer.pretraining import losses
from trainer.pretraining.collate import PretrainBatch
from trainer.pretraining.losses import Ends


class Pretraining(Objective):
    def __init__(self, model: KnowledgeClip, teacher: Towers | None, weights: LossWeights) -> None:
        super().__init__()
        self.model, self.weights = model, weights
        self.teacher = teacher and teacher.requires_grad_(False)

    def forward(self, batch: PretrainBatch) -> Features:
        model = self.model
        encoded = model.encode(batch.inputs.towers)
        answers = model.fuse(encoded, batch.inputs.fusion)
        gates = model.gate(answers.pop("edges")).float().sigmoid()[:, 0]
        features = {
            "relation_logits": model.relation_logits(answers.pop("links")),
            "graph_features": losses.graph_features(answers["nodes"], gates, batch.walks),
            "log_scale": model.log_scale.repeat(1),
        }
        if self.teacher is model.towers:
            features["teacher"] = encoded.embeddings[batch.taught.student_rows]
        elif self.teacher is not None:
            taught = batch.taught
            inputs = taught.texts._replace(images=batch.inputs.towers.images[taught.images])
            with torch.no_grad():
                features["teacher"] = self.teacher(inputs, keep_tokens=False).embeddings[
                    taught.rows
                ]
        return answers | features | batch.labels

    def losses(self, features: Features) -> dict[str, Tensor]:
        scale, relations = features["log_scale"].mean().exp(), features["relations"]
        queries = Ends(features["queries"], features["head_identities"])
        tails = Ends(features["tails"], features["tail_identities"])
        nodes = Ends(features["nodes"], features["node_identities"])
        rivals = Ends(features["rivals"], features["rival_identities"])
        misses = Ends(features["near_misses"], features["near_miss_identities"])
        logits = features["relation_logits"]
        terms = {
            "e2e": losses.e2e(
                queries, relations, features["negated"], tails, rivals, misses, scale
            ),
            "e2r": losses.e2r(logits, relations),
            "g2e": losses.g2e(
                features["graph_features"], nodes, features["subgraphs"], tails, scale
            ),
            "kd": self._distillation(features),
        }
        weighted = [term * getattr(self.weights, f"{name}_weight") for name, term in terms.items()]
        accuracy = (logits.argmax(1) == relations).float().mean()
        loss = torch.stack(weighted).sum()
        return {"loss": loss, **terms, "relation_accuracy": accuracy, "scale": scale}

    def _distillation(self, features: Features) -> Tensor:
        student = features["student"]
        if self.teacher is None:
            return student.new_zeros(())
        teacher, scale = features["teacher"], self.teacher.clip.logit_scale.exp()
        similarity = losses.kd_similarity(student, teacher, features["pair_ends"], scale)
        return losses.kd_cosine(student, teacher) + similarity
