"""CLIP's two towers: open_clip's modules, run on packed tokens."""

from typing import NamedTuple

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.packed import Packing, run_blocks
from trainer.model.packer import TowerInputs


class TowerFeatures(NamedTuple):
    embeddings: Tensor  # CLIP's, normalised: the images', then the texts'
    image_tokens: Tensor  # every image's patches, end to end
    text_tokens: Tensor

    def split(self, text_lengths: list[int]) -> list[tuple[Tensor, Tensor]]:
        """The embedding and the tokens of each image and text."""
        images = len(self.embeddings) - len(text_lengths)
        patches = self.image_tokens.tensor_split(images) if images else ()
        words = self.text_tokens[: sum(text_lengths)].split(text_lengths)
        return list(zip(self.embeddings, [*patches, *words], strict=True))

    def joined(self, parts: list[tuple[Tensor, Tensor]], images: int) -> "TowerFeatures":
        """The inverse of `split`, for other parts: so many images, then texts."""
        tokens = [found for _, found in parts]
        return TowerFeatures(
            torch.stack([embedding for embedding, _ in parts]),
            torch.cat([self.image_tokens[:0], *tokens[:images]]),
            torch.cat([self.text_tokens[:0], *tokens[images:]]),
        )


class Towers(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.clip, self.recompute = clip, False
        clip.logit_scale.requires_grad_(False)
        self.image_width, self.text_width = len(clip.visual.proj), len(clip.text_projection)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(config, name), device="cpu").view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def equals(self, other: "Towers") -> bool:
        return self is other or (
            repr(self.clip) == repr(other.clip)  # QuickGELU is not among the weights
            and self.mean.equal(other.mean)
            and all(map(torch.equal, self.parameters(), other.parameters()))
        )

    def normalize(self, images: Tensor) -> Tensor:
        """From stored pixels, which travel to the device as uint8, to CLIP's input."""
        return (images.permute(0, 3, 1, 2) / 255 - self.mean) / self.std

    def forward(self, inputs: TowerInputs, keep_tokens: bool = True) -> TowerFeatures:
        """Without `keep_tokens`, each tower's last block computes only the token that is pooled."""
        none = self.mean.new_zeros(0, self.clip.text_projection.shape[1])
        images, patches = none, self.mean.new_zeros(0, self.image_width)
        texts, words = none, self.mean.new_zeros(0, self.text_width)
        if len(inputs.images):
            images, patches = self._see(inputs.images, keep_tokens)
        if len(inputs.tokens):
            texts, words = self._read(inputs, keep_tokens)
        return TowerFeatures(F.normalize(torch.cat([images, texts]).float()), patches, words)

    def _see(self, images: Tensor, keep_tokens: bool) -> tuple[Tensor, Tensor]:
        visual = self.clip.visual
        images = self.normalize(images) if images.dtype == torch.uint8 else images
        patches = visual.conv1(images).flatten(2).mT
        first = visual.class_embedding.to(patches.dtype).expand(len(images), 1, -1)
        x = torch.cat([first, patches], 1) + visual.positional_embedding.to(patches.dtype)
        packing = Packing.even(len(x), x.shape[1], x.device)
        x = run_blocks(
            visual.transformer.resblocks,
            visual.ln_pre(x).flatten(0, 1),
            packing,
            read_N=None if keep_tokens else packing.starts[:-1],
            recompute=self.recompute,
        )
        x = visual.ln_post(x).unflatten(0, (len(images), -1))
        return x[:, 0] @ visual.proj, x[:, 1:].flatten(0, 1)

    def _read(self, inputs: TowerInputs, keep_tokens: bool) -> tuple[Tensor, Tensor]:
        clip, ends = self.clip, inputs.packing.starts[1:] - 1
        words = run_blocks(
            clip.transformer.resblocks,
            clip.token_embedding(inputs.tokens)
            + F.embedding(inputs.positions, clip.positional_embedding),
            inputs.packing,
            causal=inputs.shared,
            read_N=None if keep_tokens else ends,
            recompute=self.recompute,
        )
        words = clip.ln_final(words)
        return (words[ends] if keep_tokens else words) @ clip.text_projection, words
