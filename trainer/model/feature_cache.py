"""Frozen towers give the same result each time, so on a CPU each entity passes through once."""

from collections.abc import Hashable
from hashlib import blake2b

import torch
from torch import Tensor

from trainer.model.packer import TowerInputs, pack_tokens
from trainer.model.towers import TowerFeatures, Towers


class FeatureCache:
    """Keeps what comes first, up to `limit` bytes: in a shuffled stream, the commonest do."""

    def __init__(self, towers: Towers, limit: int) -> None:
        self._towers, self._room = towers, limit
        self._kept: dict[Hashable, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, inputs: TowerInputs) -> TowerFeatures:
        images = [blake2b(image.numpy()).digest() for image in inputs.images]
        texts = inputs.texts()
        new_rows = [row for row, key in enumerate(images) if key not in self._kept]
        new_texts = [text for text in texts if text not in self._kept]
        encoded = self._towers(pack_tokens(inputs.images[new_rows], new_texts))
        new_keys = [*(images[row] for row in new_rows), *new_texts]
        fresh = dict(zip(new_keys, encoded.split(list(map(len, new_texts))), strict=True))
        for key, (embedding, tokens) in fresh.items():
            if self._room > 0:  # copies, or a slice would keep its whole batch alive
                self._kept[key] = embedding.clone(), tokens.clone()
                self._room -= embedding.nbytes + tokens.nbytes
        parts = [fresh.get(key) or self._kept[key] for key in (*images, *texts)]
        return encoded.joined(parts, len(images))
