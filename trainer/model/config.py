"""All that rebuilding a model needs, apart from its weights. A checkpoint stores it."""

from typing import Any

from msgspec import Struct


class ModelConfig(Struct, frozen=True):
    backbone: str
    pretrained: str | None
    clip: dict[str, Any]  # open_clip's model configuration; QuickGELU is here, not in the weights
    mean: tuple[float, ...]
    std: tuple[float, ...]
    relations: tuple[str, ...]  # the classes of E2R
    fusion_width: int = 1024
    fusion_layers: int = 4
    fusion_heads: int = 16
    lone_radius: float | None = None  # how far the fusion may move the Y of a lone entity
    pretrained_sha256: str | None = None  # if `pretrained` is a file
    tower_seed: int | None = None  # if the towers start from the random weights of this seed

    @property
    def image_size(self) -> int:
        return self.clip["vision_cfg"]["image_size"]

    @property
    def image_tokens(self) -> int:
        return (self.image_size // self.clip["vision_cfg"]["patch_size"]) ** 2

    @property
    def context_length(self) -> int:
        return self.clip["text_cfg"].get("context_length", 77)
