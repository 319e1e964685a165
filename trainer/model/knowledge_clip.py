"""The Knowledge-CLIP model, which computes Y and R for a batch of queries.

A query is a knowledge-graph triplet (head, relation, tail) in which any element may be absent.
Y(h,r,t) is its embedding: a unit vector in CLIP's space, which is compared with others by cosine.
R(h,r,t) is a feature vector from which the relation between the head and the tail is classified.

    1. The towers encode each image and text into CLIP's embedding and a sequence of tokens.
    2. The fusion Transformer reads [read-out token, head's tokens, relation, tail's tokens].
    3. Y = normalize(head's embedding + tail's embedding + correction), where the correction is a
       projection of the fusion's output at the read-out token.
    4. R is the fusion's output at the relation's token.

The projection starts at zero, so an untrained model's Y of an image or a text is CLIP's embedding.
"""

import math
from collections.abc import Sequence

import open_clip
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor, nn

from trainer.model.config import ModelConfig
from trainer.model.feature_cache import FeatureCache
from trainer.model.fusion import Fusion
from trainer.model.packer import FusionInputs, ModelInputs, Packer, TowerInputs
from trainer.model.towers import TowerFeatures, Towers

# The logit scale, or inverse temperature, of the contrastive losses. It starts higher with the
# small fusion, whose candidates can hardly move and so must be told apart by smaller differences.
INITIAL_SCALE = 30
INITIAL_SCALE_OF_SMALL_FUSION = 70
MAX_SCALE = 100


class KnowledgeClip(nn.Module):
    """CLIP's towers, the fusion Transformer, and the small heads that the losses use.

    Example:

        inputs = model.packer.pack({"tails": [Query("dog", "is a")]})
        y = model(inputs)["tails"]  # [1, embed_dim]
    """

    def __init__(self, config: ModelConfig, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.config = config
        self.packer = Packer(
            config.image_size, math.prod(clip.visual.grid_size), clip.context_length
        )
        width = config.fusion_width
        self.towers = Towers(config, clip)
        self.fusion = Fusion(config, self.towers.image_width, self.towers.text_width)
        # From the read-out token to Y's correction. It starts at zero, because a random one would
        # destroy what CLIP knows. Text-only queries use [0] and those with an image use [1], so
        # that training on a graph of texts leaves the images' embeddings alone.
        self.projection = nn.Parameter(torch.zeros(2, config.clip["embed_dim"], width))
        # The relation classifier of the E2R (entity to relation) loss.
        self.relation_hidden = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.relation_weight = nn.Parameter(torch.randn(len(config.relations), width) * 0.02)
        self.relation_bias = nn.Parameter(torch.zeros(len(config.relations)))
        # From R to the weight of a subgraph's edge, in the G2E (graph to entity) loss.
        self.gate = nn.Linear(width, 1)
        scale = INITIAL_SCALE_OF_SMALL_FUSION if config.single_entity_radius else INITIAL_SCALE
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))
        self.feature_cache: FeatureCache | None = None  # set to train with frozen towers

    def forward(self, inputs: ModelInputs) -> dict[str, Tensor]:
        """Returns Y [queries, embed_dim] or R [queries, fusion_width] for each list of queries."""
        return self.fuse(self.encode(inputs.towers), inputs.fusion)

    def encode(self, inputs: TowerInputs) -> TowerFeatures:
        """Runs the first half of `forward`: the towers, through the cache if there is one."""
        return self.feature_cache(inputs) if self.feature_cache else self.towers(inputs)

    def fuse(
        self, features: TowerFeatures, inputs: FusionInputs, skip_fusion: bool = False
    ) -> dict[str, Tensor]:
        """Runs the second half of `forward`, from the towers' features to Y and R.

        `skip_fusion` leaves out the fusion Transformer. That gives no R, and gives the same Y as
        long as `equals_clip()` holds.
        """
        embeddings = F.pad(features.embeddings, (0, 0, 1, 0))  # row 0 is zero: an absent entity
        y = F.embedding(inputs.entities, embeddings).sum(1)  # the head's plus the tail's
        r = {}
        if not skip_fusion:
            fused = self.fusion(features, inputs)
            y = y + self._correction(fused, inputs)
            r = {name: fused.index_select(0, rows) for name, rows in inputs.r_sequences.items()}
        y = F.normalize(y)
        return r | {name: y.index_select(0, rows) for name, rows in inputs.y_sequences.items()}

    def _correction(self, fused: Tensor, inputs: FusionInputs) -> Tensor:
        """Projects [sequences, fusion_width] to what is added to Y, [sequences, embed_dim]."""
        text_only, with_image = F.linear(fused, self.projection.flatten(0, 1)).chunk(2, 1)
        correction = torch.where(inputs.has_image[:, None], with_image, text_only)
        correction = correction.float() * self.config.fusion_width**-0.5
        if radius := self.config.single_entity_radius:
            # Shrink a single entity's correction smoothly, to a length below the radius.
            excess = correction.square().sum(1) * inputs.is_single_entity / radius**2
            correction = correction * (1 + excess[:, None]).rsqrt()
        return correction

    def relation_logits(self, r: Tensor) -> Tensor:
        """Classifies R(h,-,t), from [queries, fusion_width] to [queries, len(config.relations)]."""
        return F.linear(self.relation_hidden(r), self.relation_weight, self.relation_bias).float()

    @torch.no_grad()
    def set_relations(self, phrases: Sequence[str]) -> None:
        """Makes `phrases` the relation classifier's classes. Known phrases keep their weights."""
        weight = torch.randn(len(phrases), self.config.fusion_width) * 0.02
        bias = torch.zeros(len(phrases))
        for new, phrase in enumerate(phrases):
            if phrase in self.config.relations:
                old = self.config.relations.index(phrase)
                weight[new], bias[new] = self.relation_weight[old], self.relation_bias[old]
        self.relation_weight, self.relation_bias = nn.Parameter(weight), nn.Parameter(bias)
        self.config = replace(self.config, relations=tuple(phrases))

    def equals_clip(self) -> bool:
        """Returns whether the projection is still zero, so that Y depends on the towers alone."""
        return not self.projection.any()

    @property
    def device(self) -> torch.device:
        return self.projection.device

    @torch.no_grad()
    def cap_scale(self) -> None:
        """Clamps the logit scale in place. Call it after each optimizer step.

        A clamp inside the loss would have no gradient at the cap, so the scale would stick there.
        """
        self.log_scale.clamp_(max=math.log(MAX_SCALE))
