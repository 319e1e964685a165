"""The fusion Transformer, which reads the towers' tokens of a whole query as one sequence."""

import torch
import torch.nn.functional as F
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.packed import run_blocks
from trainer.model.packer import FusionInputs, Role
from trainer.model.towers import TowerFeatures


class Fusion(nn.Module):
    """A bidirectional Transformer over [read-out, head's tokens, relation, tail's tokens].

    It has no position embeddings. A learned role embedding is added to each token instead, which
    tells the head's tokens from the tail's.
    """

    def __init__(self, config: ModelConfig, image_width: int, text_width: int) -> None:
        super().__init__()
        width = config.fusion_width
        self.drop_path = 0.0  # the training recipe sets these two
        self.recompute = False
        self.from_image = nn.Linear(image_width, width)
        self.from_text = nn.Linear(text_width, width)
        role_embeddings = torch.randn(len(Role), width) * 0.02
        # These two start larger, to stand out against the tower tokens that they are added to.
        role_embeddings[[Role.HEAD, Role.TAIL]] *= 15
        self.marks = nn.Parameter(role_embeddings)  # checkpoints store them under this name
        self.blocks = nn.ModuleList(
            ResidualAttentionBlock(width, config.fusion_heads) for _ in range(config.fusion_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, features: TowerFeatures, inputs: FusionInputs) -> Tensor:
        """Returns [sequences, fusion_width]: the output at each sequence's pooled token."""
        token_table = torch.cat(
            [
                self.marks[: Role.HEAD],  # the read-out token and the mask token
                self.from_image(features.image_tokens),
                self.from_text(features.text_tokens),
            ]
        )
        pooled = run_blocks(
            self.blocks,
            token_table.index_select(0, inputs.token_rows) + F.embedding(inputs.roles, self.marks),
            inputs.packing,
            pooled_N=inputs.pooled,
            drop_path=self.drop_path if self.training else 0.0,
            recompute=self.recompute,
        )
        return self.norm(pooled)
