"""Knowledge-CLIP: Y and R of any triplet, whole or in part."""

import math
from collections.abc import Sequence

import open_clip
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.feature_cache import FeatureCache
from trainer.model.fusion import Fusion
from trainer.model.packed import compile_blocks
from trainer.model.packer import FusionInputs, ModelInputs, Packer, TowerInputs
from trainer.model.towers import TowerFeatures, Towers

FIRST_SCALE, MAX_SCALE = 30, 100
FIRST_BOUNDED_SCALE = 70  # candidates that can hardly move must be told apart by less


class KnowledgeClip(nn.Module):
    def __init__(self, config: ModelConfig, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.config = config
        self.packer = Packer(config.image_size, config.image_tokens, config.context_length)
        width = config.fusion_width
        self.towers = Towers(config, clip)
        self.fusion = Fusion(config, self.towers.image_width, self.towers.text_width)
        # Zero, so that training starts from CLIP's embeddings instead of wrecking them.
        # Queries with an image have the second, so that a graph of texts leaves images alone.
        self.projection = nn.Parameter(torch.zeros(2, config.clip["embed_dim"], width))
        self.relation_hidden = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.relation_weight = nn.Parameter(torch.randn(len(config.relations), width) * 0.02)
        self.relation_bias = nn.Parameter(torch.zeros(len(config.relations)))
        self.gate = nn.Linear(width, 1)
        scale = FIRST_BOUNDED_SCALE if config.lone_radius else FIRST_SCALE
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))
        self.feature_cache: FeatureCache | None = None

    def forward(self, inputs: ModelInputs) -> dict[str, Tensor]:
        """Y or R for each named list of queries that was packed."""
        return self.fuse(self.encode(inputs.towers), inputs.fusion)

    def encode(self, inputs: TowerInputs) -> TowerFeatures:
        return (self.feature_cache or self.towers)(inputs)

    def fuse(
        self, encoded: TowerFeatures, inputs: FusionInputs, bypass: bool = False
    ) -> dict[str, Tensor]:
        """`bypass` skips the fusion layers, which changes no Y while `equals_clip` holds."""
        y = F.embedding(inputs.entities, F.pad(encoded.embeddings, (0, 0, 1, 0))).sum(1)
        answers = {}
        if not bypass:
            read = self.fusion(encoded, inputs)
            y = y + self._correction(read, inputs)
            answers = {name: read.index_select(0, rows) for name, rows in inputs.r.items()}
        y = F.normalize(y)
        return answers | {name: y.index_select(0, rows) for name, rows in inputs.y.items()}

    def _correction(self, read: Tensor, inputs: FusionInputs) -> Tensor:
        of_texts, of_images = F.linear(read, self.projection.flatten(0, 1)).chunk(2, 1)
        shift = torch.where(inputs.has_image[:, None], of_images, of_texts)
        shift = shift.float() * read.shape[1] ** -0.5
        if radius := self.config.lone_radius:
            excess = shift.square().sum(1) * inputs.is_lone / radius**2
            shift = shift * (1 + excess[:, None]).rsqrt()
        return shift

    def relation_logits(self, r: Tensor) -> Tensor:
        return F.linear(self.relation_hidden(r), self.relation_weight, self.relation_bias).float()

    @torch.no_grad()
    def adopt_relations(self, phrases: Sequence[str]) -> None:
        """Makes these the classes of E2R. Those that it had, by phrase, keep what they learned."""
        weight = torch.randn(len(phrases), self.config.fusion_width) * 0.02
        bias = torch.zeros(len(phrases))
        for new, phrase in enumerate(phrases):
            if phrase in self.config.relations:
                old = self.config.relations.index(phrase)
                weight[new], bias[new] = self.relation_weight[old], self.relation_bias[old]
        self.relation_weight, self.relation_bias = nn.Parameter(weight), nn.Parameter(bias)
        self.config = replace(self.config, relations=tuple(phrases))

    def equals_clip(self) -> bool:
        return not self.projection.any()

    @property
    def device(self) -> torch.device:
        return self.projection.device

    @torch.no_grad()
    def cap_scale(self) -> None:
        """After each update: a clamp in the loss would leave the scale stuck at its cap."""
        self.log_scale.clamp_(max=math.log(MAX_SCALE))

    def recompute_activations(self) -> None:
        self.towers.recompute = self.fusion.recompute = True

    def compile_blocks(self) -> None:
        compile_blocks(part for part in self.modules() if isinstance(part, ResidualAttentionBlock))
