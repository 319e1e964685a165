"""The flags that choose a model and its precision."""

from dataclasses import dataclass
from typing import Literal

from schemas.errors import require

Precision = Literal["auto", "bf16", "fp32"]


def check_blend(blend: float | None) -> None:
    require(blend is None or 0 <= blend <= 1, "--blend is a share, between 0 and 1.")


@dataclass(frozen=True)
class BackboneConfig:
    """The CLIP to start from."""

    backbone: str | None = None
    """An open_clip ViT, paper (ViT-L/14) or tiny (for tests). By default ViT-B-32-quickgelu."""
    pretrained: str | None = None
    """An open_clip tag, a weights file, or none for random weights. By default openai."""

    @property
    def name(self) -> str:
        """--backbone, or its default."""
        return self.backbone or "ViT-B-32-quickgelu"

    @property
    def weights(self) -> str | None:
        """--pretrained, or its default. None stands for no pretrained weights."""
        if self.pretrained is None:
            return None if self.backbone == "tiny" else "openai"
        return None if self.pretrained.lower() == "none" else self.pretrained

    def identity(self, checkpoint: str | None) -> dict[str, str | None]:
        """Returns these flags' values, which a resumed run must repeat.

        A run that starts from a checkpoint gets its model from there, so it has none.
        """
        if checkpoint:
            self.check_use_with(checkpoint)
            return {}
        return {"backbone": self.name, "pretrained": self.weights}

    def check_use_with(self, checkpoint: str) -> None:
        """Raises a UserError if --pretrained was given as well as a checkpoint."""
        require(
            self.pretrained is None,
            f"--pretrained would be ignored: the weights come from {checkpoint}.",
        )
