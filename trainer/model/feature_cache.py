"""A cache of the towers' outputs, so that an image or a text passes through them only once."""

import math
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from hashlib import blake2b

import torch

from trainer.model.packer import TowerInputs, pack_tokens
from trainer.model.towers import TowerFeatures, Towers


class FeatureCache:
    """Runs towers whose weights do not change, and keeps their outputs for later batches.

    Training with frozen towers calls it in place of them. It then fills to `limit` bytes and never
    evicts: in a shuffled stream, the most common entities tend to come first.

    Inference knows all its batches in advance. It calls `encode`, and has each entry evicted at
    its last use.
    """

    def __init__(self, towers: Towers, limit: float = math.inf, keep_tokens: bool = True) -> None:
        self._run_towers = partial(towers, keep_tokens=keep_tokens)
        self._bytes_left = limit
        self._entries: dict[Hashable, TowerFeatures] = {}  # each of one image or text

    def __call__(self, inputs: TowerInputs) -> TowerFeatures:
        """Returns `towers(inputs)`. Images are looked up by their pixels, and texts by tokens."""
        digests = [blake2b(image.numpy()).digest() for image in inputs.images]
        texts = inputs.texts()
        new_rows = [row for row, digest in enumerate(digests) if digest not in self._entries]
        new_texts = [text for text in texts if text not in self._entries]
        return self.encode(
            keys=[*digests, *texts],
            new_keys=[*(digests[row] for row in new_rows), *new_texts],
            new_inputs=pack_tokens(inputs.images[new_rows], new_texts),
        )

    @torch.no_grad()
    def encode(
        self,
        keys: Sequence[Hashable],
        new_keys: Sequence[Hashable],
        new_inputs: TowerInputs,
        evict: Collection[Hashable] = (),
    ) -> TowerFeatures:
        """Returns the features of `keys`, which name a batch's images and then its texts.

        `new_keys` are those that the cache lacks, and `new_inputs` holds their pixels and tokens.
        `evict` are those that no later batch needs.
        """
        new = self._run_towers(new_inputs)
        if len(new_keys) == len(evict) == len(keys):  # nothing to look up, and nothing to keep
            return new
        new_entries = dict(zip(new_keys, _split(new, new_inputs), strict=True))
        entries = [new_entries.get(key) or self._entries[key] for key in keys]
        for key, entry in new_entries.items():
            if self._bytes_left > 0 and key not in evict:
                # Copies, because a view would keep its whole batch in memory.
                self._entries[key] = TowerFeatures(*(tensor.clone() for tensor in entry))
                self._bytes_left -= sum(tensor.nbytes for tensor in entry)
        for key in evict:
            self._entries.pop(key, None)
        return TowerFeatures(*map(torch.cat, zip(*entries, strict=True)))


def _split(features: TowerFeatures, inputs: TowerInputs) -> list[TowerFeatures]:
    """Splits a batch's features into views, one for each image and text.

    An entry has no tokens of the other modality, and none at all if the towers kept none.
    """
    images = features.image_tokens.tensor_split(len(inputs.images)) if len(inputs.images) else ()
    *texts, _ = features.text_tokens.tensor_split(inputs.packing.lengths().cumsum().tolist())
    tokens = [
        *((image, features.text_tokens[:0]) for image in images),
        *((features.image_tokens[:0], text) for text in texts),
    ]
    return [
        TowerFeatures(embedding[None], image_tokens, text_tokens)
        for embedding, (image_tokens, text_tokens) in zip(features.embeddings, tokens, strict=True)
    ]
