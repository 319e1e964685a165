"""The model's architecture and origin, as checkpoints and exports store them."""

from typing import Any

from msgspec import Struct, field


class ModelConfig(Struct, frozen=True):
    """Everything that is needed to rebuild a model, apart from its weights.

    The fields' names are keys in stored JSON files, unless `field` gives another.
    """

    backbone: str  # an open_clip model name, or "tiny"
    pretrained: str | None  # the open_clip tag or the file that the towers started from
    clip: dict[str, Any]  # open_clip's model config. Only this tells QuickGELU from GELU
    mean: tuple[float, ...]  # of the image normalisation, for each channel
    std: tuple[float, ...]
    relations: tuple[str, ...]  # the classes of the relation classifier
    fusion_width: int = 1024
    fusion_layers: int = 4
    fusion_heads: int = 16
    # How far the fusion may move the Y of a single entity from CLIP's embedding. Only the small
    # fusion has this bound.
    single_entity_radius: float | None = field(default=None, name="lone_radius")
    pretrained_sha256: str | None = None  # set if `pretrained` is a file
    tower_seed: int | None = None  # set if the towers started from this seed's random weights

    @property
    def has_known_start(self) -> bool:
        """Whether the towers' starting weights can be made again, to teach or to blend with."""
        return self.pretrained is not None or self.tower_seed is not None

    @property
    def image_size(self) -> int:
        return self.clip["vision_cfg"]["image_size"]
