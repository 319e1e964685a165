"""CLIP's image and text encoders: open_clip's modules and weights, run on packed sequences."""

from typing import NamedTuple

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.packed import Packing, run_blocks
from trainer.model.packer import TowerInputs


class TowerFeatures(NamedTuple):
    """The towers' outputs for a batch of images and texts."""

    embeddings: Tensor  # [images + texts, embed_dim]: CLIP's embeddings, of unit length
    image_tokens: Tensor  # [images * patches, image_width]: the last hidden states, packed
    text_tokens: Tensor  # [all texts' tokens, text_width]: likewise


def tower_of(name: str) -> str:
    """Returns "image" or "text" for the name of one of an open_clip model's parameters."""
    return "image" if name.startswith("visual.") else "text"


class Towers(nn.Module):
    """Wraps an open_clip model, to return each token's hidden state as well as the embeddings."""

    def __init__(self, config: ModelConfig, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.clip = clip
        self.recompute = False  # whether to use activation checkpointing
        clip.logit_scale.requires_grad_(False)  # the model learns a logit scale of its own
        self.image_width, self.text_width = len(clip.visual.proj), len(clip.text_projection)
        # No checkpoint holds these, so they are on the CPU even in a model on the meta device.
        self.mean = nn.Buffer(torch.tensor(config.mean, device="cpu"), persistent=False)
        self.std = nn.Buffer(torch.tensor(config.std, device="cpu"), persistent=False)

    def equals(self, other: "Towers") -> bool:
        """Returns whether both have the same architecture and weights, and so the same outputs."""
        return self is other or (
            repr(self.clip) == repr(other.clip)  # the weights do not tell QuickGELU from GELU
            and self.mean.equal(other.mean)
            and self.std.equal(other.std)
            and all(map(torch.equal, self.parameters(), other.parameters()))
        )

    def normalize(self, images: Tensor) -> Tensor:
        """Converts uint8 [images, size, size, 3] to CLIP's float input, [images, 3, size, size].

        This happens here, and not in the loader, so that pixels travel to the device as uint8.
        """
        return (images.permute(0, 3, 1, 2) / 255 - self.mean.view(3, 1, 1)) / self.std.view(3, 1, 1)

    def forward(self, inputs: TowerInputs, keep_tokens: bool = True) -> TowerFeatures:
        """Encodes a batch's images and texts.

        Without `keep_tokens`, the two tensors of tokens are empty, and each tower's last block
        computes only the token that is pooled.
        """
        image_embeddings, image_tokens = self.encode_image(inputs.images, keep_tokens)
        text_embeddings, text_tokens = self.encode_text(inputs, keep_tokens)
        return TowerFeatures(
            embeddings=F.normalize(torch.cat([image_embeddings, text_embeddings]).float()),
            image_tokens=image_tokens,
            text_tokens=text_tokens,
        )

    def encode_image(self, images: Tensor, keep_tokens: bool) -> tuple[Tensor, Tensor]:
        """Returns the unnormalised embeddings and the patch tokens, as in `TowerFeatures`.

        `images` are uint8 pixels, or floats that are already normalised.
        """
        visual = self.clip.visual
        if not len(images):
            return self._empty_outputs(self.image_width)
        images = self.normalize(images) if images.dtype == torch.uint8 else images
        patches = visual.conv1(images).flatten(2).mT
        class_token = visual.class_embedding.to(patches.dtype).expand(len(images), 1, -1)
        x = torch.cat([class_token, patches], 1) + visual.positional_embedding.to(patches.dtype)
        packing = Packing.uniform(len(x), x.shape[1], x.device)
        x = run_blocks(
            visual.transformer.resblocks,
            visual.ln_pre(x).flatten(0, 1),
            packing,
            pooled_N=None if keep_tokens else packing.starts[:-1],
            recompute=self.recompute,
        )
        x = visual.ln_post(x).unflatten(0, (len(images), -1))
        return x[:, 0] @ visual.proj, x[:, 1:].flatten(0, 1)

    def encode_text(self, inputs: TowerInputs, keep_tokens: bool) -> tuple[Tensor, Tensor]:
        """Returns the unnormalised embeddings and the text tokens, as in `TowerFeatures`."""
        if not len(inputs.token_ids):
            return self._empty_outputs(self.text_width)
        end_tokens = inputs.packing.starts[1:] - 1
        x = run_blocks(
            self.clip.transformer.resblocks,
            self.clip.token_embedding(inputs.token_ids)
            + F.embedding(inputs.positions, self.clip.positional_embedding),
            inputs.packing,
            causal_prefixes=inputs.prefixes,
            pooled_N=None if keep_tokens else end_tokens,
            recompute=self.recompute,
        )
        x = self.clip.ln_final(x)
        pooled, tokens = (x[end_tokens], x) if keep_tokens else (x, x[:0])
        return pooled @ self.clip.text_projection, tokens

    def _empty_outputs(self, width: int) -> tuple[Tensor, Tensor]:
        return self.mean.new_zeros(0, self.clip.visual.output_dim), self.mean.new_zeros(0, width)
