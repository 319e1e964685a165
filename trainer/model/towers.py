"""CLIP's two towers: the image tower as it is, the text tower on packed tokens."""

from typing import NamedTuple

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.packed import run_blocks
from trainer.model.queries import TowerInputs


class Encoded(NamedTuple):
    embeddings: Tensor  # CLIP's, normalised: the pictures', then the texts'
    image_tokens: Tensor  # every picture's patches, end to end
    text_tokens: Tensor

    def split(self, text_lengths: list[int]) -> list[tuple[Tensor, Tensor]]:
        """The embedding and the tokens of each picture and text."""
        pictures = len(self.embeddings) - len(text_lengths)
        patches = self.image_tokens.tensor_split(pictures) if pictures else ()
        words = self.text_tokens[: sum(text_lengths)].split(text_lengths)
        return list(zip(self.embeddings, [*patches, *words], strict=True))

    def joined(self, parts: list[tuple[Tensor, Tensor]], pictures: int) -> "Encoded":
        """The inverse of `split`, for other parts: so many pictures, then texts."""
        tokens = [found for _, found in parts]
        return Encoded(
            torch.stack([embedding for embedding, _ in parts]),
            torch.cat([self.image_tokens[:0], *tokens[:pictures]]),
            torch.cat([self.text_tokens[:0], *tokens[pictures:]]),
        )


class Towers(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.clip = clip
        clip.visual.output_tokens = True
        clip.logit_scale.requires_grad_(False)
        self.image_width, self.text_width = len(clip.visual.proj), len(clip.text_projection)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(config, name), device="cpu").view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def equals(self, other: "Towers") -> bool:
        ours, theirs = self.state_dict(), other.state_dict()
        return (
            repr(self.clip) == repr(other.clip)  # QuickGELU is not among the weights
            and self.mean.equal(other.mean)
            and all(ours[name].equal(theirs[name]) for name in ours)
        )

    def normalize(self, images: Tensor) -> Tensor:
        """From stored pixels, which travel to the device as uint8, to CLIP's input."""
        return (images.permute(0, 3, 1, 2) / 255 - self.mean) / self.std

    def forward(self, inputs: TowerInputs, keep_tokens: bool = True) -> Encoded:
        """Without `keep_tokens`, the text tower's last block computes only the end marks."""
        clip, images = self.clip, inputs.images
        embeddings = [self.mean.new_zeros(0, clip.text_projection.shape[1])]
        image_tokens = self.mean.new_zeros(0, self.image_width)
        text_tokens = self.mean.new_zeros(0, self.text_width)
        if len(images):
            pooled, patches = clip.visual(
                self.normalize(images) if images.dtype == torch.uint8 else images
            )
            embeddings.append(pooled)
            image_tokens = patches.flatten(0, 1)
        if len(inputs.tokens):
            ends = inputs.packing.starts[1:] - 1
            words = run_blocks(
                clip.transformer.resblocks,
                clip.token_embedding(inputs.tokens)
                + F.embedding(inputs.positions, clip.positional_embedding),
                inputs.packing,
                causal=inputs.shared,
                read_N=None if keep_tokens else ends,
                recompute=clip.transformer.grad_checkpointing,
            )
            text_tokens = clip.ln_final(words)
            pooled = text_tokens[ends] if keep_tokens else text_tokens
            embeddings.append(pooled @ clip.text_projection)
        return Encoded(F.normalize(torch.cat(embeddings).float()), image_tokens, text_tokens)
