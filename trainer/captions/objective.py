"""The six losses on captions. In the shapes, B counts images and E is an embedding's width."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.captions.batches import CaptionBatch
from trainer.captions.image_cache import ImageCache
from trainer.config.training import CaptionLosses
from trainer.engine.objective import Features, Objective, StepMetrics
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers

GALLERY_SIZE = 16_384  # the most images that a caption is contrasted with, besides the batch's
TEXT_SCALE = 20  # the inverse temperature between two texts, whose cosines spread more widely


class CaptionTraining(Objective):
    def __init__(
        self, model: KnowledgeClip, teacher: Towers | None, cache: ImageCache, losses: CaptionLosses
    ) -> None:
        """`teacher` is for the anchors, whose loss is 0 without one."""
        super().__init__()
        self.model = model
        self.teacher = None if teacher is None else teacher.requires_grad_(False)
        self.loss_weights = losses.weights
        numbers, gallery = cache.spread_sample(GALLERY_SIZE)
        self.gallery_numbers, self.gallery = nn.Buffer(numbers), nn.Buffer(gallery)
        self.common_image = nn.Buffer(losses.image_centring * gallery.mean(0))
        # CLIP's own scale, which an export keeps too.
        self.scale = model.towers.clip.logit_scale.exp().item()

    def forward(self, batch: CaptionBatch) -> Features:
        """Returns the captions' embeddings, and each comparison's lead of the right text."""
        texts = self.model.towers(batch.texts, keep_tokens=False).embeddings
        # What all images have in common says nothing about this one. Taking some of it away makes
        # it harder to reject a hard negative just for sounding odd.
        images = batch.images - self.common_image
        distances = texts.new_zeros(0)
        if self.teacher is not None:
            with torch.no_grad():
                targets = self.teacher(batch.anchor_texts, keep_tokens=False).embeddings
            distances = 1 - (texts[batch.anchors] * targets).sum(1)
        return {
            "captions": texts[batch.captions],
            "images": batch.images,
            "numbers": batch.numbers,
            "choice_leads": self.scale * _leads(images, texts, batch.choices),
            "negation_leads": self.scale * _leads(images, texts, batch.negations),
            "rewording_leads": TEXT_SCALE * _leads(texts, texts, batch.rewordings),
            "anchor_distances": distances,
        }

    def losses(self, features: Features) -> StepMetrics:
        captions_BE, numbers_B = features["captions"], features["numbers"]
        in_batch = self.scale * captions_BE @ features["images"].detach().T  # [captions, images]
        own = in_batch.diagonal()
        # A caption's own image is taken from the batch, since the gallery may lack it.
        in_gallery = (self.scale * captions_BE @ self.gallery.T).masked_fill(
            numbers_B[:, None] == self.gallery_numbers, -torch.inf
        )
        over_images = torch.cat([own[:, None], in_gallery], 1).logsumexp(1)
        is_repeat = (numbers_B[:, None] == numbers_B).fill_diagonal_(False)  # in a tiny data set
        over_captions = in_batch.masked_fill(is_repeat, -torch.inf).logsumexp(0)
        terms = {
            "caption": ((over_images + over_captions) / 2 - own).mean(),
            # A caption that is near to all images would be retrieved for all of them.
            "hubness": over_images.var(correction=0),
            "hard_negative": _mean(F.softplus(-features["choice_leads"])),
            "rewording": _mean(F.softplus(-features["rewording_leads"])),
            "negation": _mean(F.softplus(-features["negation_leads"])),
            "anchor": _mean(features["anchor_distances"]),
        }
        accuracy = _mean((features["choice_leads"] > 0).float())
        return {"loss": self.weighted_sum(terms), **terms, "hard_negative_accuracy": accuracy}


def _leads(judges: Tensor, texts: Tensor, rows: Tensor) -> Tensor:
    """Returns by how much each judge is nearer to the right text than to the wrong one.

    `rows` is [comparisons, 3]: a row of `judges`, and those of the right and the wrong text.
    """
    judge, right, wrong = rows.unbind(1)
    return (judges[judge] * (texts[right] - texts[wrong])).sum(1)


def _mean(values: Tensor) -> Tensor:
    """Returns the mean, or 0 if there are no values."""
    return values.sum() / max(len(values), 1)
