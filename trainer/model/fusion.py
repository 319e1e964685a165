"""The Transformer that reads [read-out, head, relation, tail]."""

import torch
import torch.nn.functional as F
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.packed import run_blocks
from trainer.model.packer import HEAD, MASK, TAIL, FusionInputs
from trainer.model.towers import TowerFeatures


class Fusion(nn.Module):
    def __init__(self, config: ModelConfig, image_width: int, text_width: int) -> None:
        super().__init__()
        width = config.fusion_width
        self.drop_path, self.recompute = 0.0, False  # the training recipe sets them
        self.from_image = nn.Linear(image_width, width)
        self.from_text = nn.Linear(text_width, width)
        marks = torch.randn(5, width) * 0.02
        marks[[HEAD, TAIL]] *= 15  # they must show against the tokens that they are added to
        self.marks = nn.Parameter(marks)
        self.blocks = nn.ModuleList(
            ResidualAttentionBlock(width, config.fusion_heads) for _ in range(config.fusion_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, encoded: TowerFeatures, inputs: FusionInputs) -> Tensor:
        """For each sequence, the token that is read."""
        images, texts = self.from_image(encoded.image_tokens), self.from_text(encoded.text_tokens)
        table = torch.cat([self.marks[: MASK + 1], images, texts])
        read = run_blocks(
            self.blocks,
            table.index_select(0, inputs.rows) + F.embedding(inputs.roles, self.marks),
            inputs.packing,
            read_N=inputs.read,
            drop_path=self.drop_path if self.training else 0.0,
            recompute=self.recompute,
        )
        return self.norm(read)
