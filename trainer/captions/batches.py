"""Draws the texts of each step's images, and packs them into tensors, in the loader's workers."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from schemas.rewrites import Negation, Rewrites, rewrites_of
from schemas.shard_reader import ShardReader
from trainer.captions.image_cache import ImageCache
from trainer.config.training import CaptionLosses
from trainer.engine.record_stream import RecordStream
from trainer.engine.sampler import even_share
from trainer.model.packer import Packer, TowerInputs, long_tensor

NEGATIVES_PER_CAPTION = 2
ANCHORS_PER_IMAGE = 3
# How often a hard negative of each family is drawn. Few captions allow a swap, and CLIP is worst at
# those, while it soon learns to notice an added word.
FAMILY_WEIGHTS = {"swap": 6, "replace": 2, "add": 1}


class CaptionSample(NamedTuple):
    """The texts that one step uses of one image."""

    caption: str
    hard_positives: tuple[str, ...]
    hard_negatives: tuple[str, ...]
    negations: tuple[Negation, ...]
    anchors: tuple[str, ...]

    @property
    def texts(self) -> list[str]:
        denials = (text for pair in self.negations for text in (pair.true, pair.false))
        return [self.caption, *self.hard_positives, *self.hard_negatives, *denials, *self.anchors]


class CaptionBatch(NamedTuple):
    """A micro-batch of B images. A text is given as its row in `texts`, and an image as its own."""

    texts: TowerInputs
    images: Tensor  # [B, E], from the cache
    numbers: Tensor  # [B], of the images' records
    captions: Tensor  # [B]
    choices: Tensor  # [any, 3]: an image, a true text and a hard negative
    negations: Tensor  # [any, 3]: an image, a true text and a false one
    rewordings: Tensor  # [any, 3]: a caption, its hard positive and a hard negative
    anchor_texts: TowerInputs  # for the teacher
    anchors: Tensor  # the same texts, in that order


class CaptionBatches:
    """The `make_batch` of training on captions. It reads every pair, but decodes no image."""

    def __init__(
        self,
        reader: ShardReader,
        cache: ImageCache,
        packer: Packer,
        losses: CaptionLosses,
        batch_size: int,
        seed: int,
    ) -> None:
        self._stream = RecordStream(reader, "pairs", seed)
        self._cache = cache
        self._packer = packer
        self._losses = losses
        self._batch_size = batch_size

    def __call__(self, step: int, index: int = 0, count: int = 1) -> CaptionBatch:
        """Returns micro-batch `index` of the `count` in a step's global batch."""
        offsets = even_share(self._batch_size, index, count)
        drawn = list(self._stream.read(step * self._batch_size, offsets))
        samples = [draw_sample(rewrites_of(d.record), self._losses, Random(d.draw)) for d in drawn]
        numbers = [d.number for d in drawn]
        images = torch.stack([self._cache[number] for number in numbers])
        return collate(samples, images, numbers, self._packer)

    def progress(self, steps: int) -> dict[str, dict[str, float]]:
        """Returns the passes over each source's images after this many steps, for the log."""
        return {"passes": self._stream.passes(steps * self._batch_size)}


def draw_sample(rewrites: Rewrites, losses: CaptionLosses, random: Random) -> CaptionSample:
    """Draws the texts that the losses need. Those of a loss that is off are left out.

    Each hard negative is of another kind, so that kinds with many do not crowd out the others.
    """

    def some[T](items: Sequence[T], count: int, weight: float) -> tuple[T, ...]:
        return tuple(random.sample(items, min(count, len(items)))) if weight else ()

    caption = random.choice(rewrites.captions)
    uses_negatives = losses.hard_negative_weight or losses.rewording_weight
    kinds = sorted(
        caption.hard_negatives if uses_negatives else (),
        key=lambda kind: random.expovariate(FAMILY_WEIGHTS[kind.partition("_")[0]]),
    )  # a weighted shuffle
    return CaptionSample(
        caption.text,
        hard_positives=some(caption.hard_positives, 1, losses.rewording_weight),
        hard_negatives=tuple(
            random.choice(caption.hard_negatives[kind]) for kind in kinds[:NEGATIVES_PER_CAPTION]
        ),
        negations=some(rewrites.negations, 1, losses.negation_weight),
        anchors=some(rewrites.anchors, ANCHORS_PER_IMAGE, losses.anchor_weight),
    )


def collate(
    samples: Sequence[CaptionSample], images: Tensor, numbers: Sequence[int], packer: Packer
) -> CaptionBatch:
    """Packs each distinct text once, and lists which of them each loss compares."""
    texts = packer.distinct(text for sample in samples for text in sample.texts)
    row = {text: number for number, text in enumerate(texts)}
    anchors = packer.distinct(anchor for s in samples for anchor in s.anchors)
    choices, negations, rewordings = [], [], []
    for image, sample in enumerate(samples):
        negations += [(image, row[pair.true], row[pair.false]) for pair in sample.negations]
        for negative in sample.hard_negatives:
            true_texts = sample.caption, *sample.hard_positives
            choices += [(image, row[text], row[negative]) for text in true_texts]
            rewordings += [
                (row[sample.caption], row[text], row[negative]) for text in sample.hard_positives
            ]
    return CaptionBatch(
        texts=packer.pack_parts(texts),
        images=images,
        numbers=long_tensor(numbers),
        captions=long_tensor([row[sample.caption] for sample in samples]),
        choices=long_tensor(choices).view(-1, 3),
        negations=long_tensor(negations).view(-1, 3),
        rewordings=long_tensor(rewordings).view(-1, 3),
        anchor_texts=packer.pack_parts(anchors),
        anchors=long_tensor([row[anchor] for anchor in anchors]),
    )
