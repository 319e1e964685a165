"""Starts a model from one of open_clip's backbones, or from a preset."""

import os
from collections.abc import Sequence
from typing import Any

import open_clip
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer

from schemas.errors import UserError, require
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip

PRESETS = {"paper": "ViT-L-14-quickgelu"}
TINY_CLIP: dict[str, Any] = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 48, "patch_size": 12, "width": 64, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 64, "heads": 4, "layers": 2},
}
TINY_FUSION: dict[str, Any] = {"fusion_width": 64, "fusion_layers": 2, "fusion_heads": 4}


def start_model(backbone: str, pretrained: str | None, relations: Sequence[str]) -> KnowledgeClip:
    """A model whose Y equals CLIP's embedding. With no `pretrained`, the towers are random."""
    if backbone == "tiny":
        require(not pretrained, "--backbone tiny has no pretrained weights.")
        mean, std = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
        config = ModelConfig("tiny", None, TINY_CLIP, mean, std, (*relations,), **TINY_FUSION)
        return KnowledgeClip(config, open_clip.CLIP(**TINY_CLIP))
    backbone = PRESETS.get(backbone, backbone)
    clip, settings = load_clip(backbone, pretrained)
    mean, std = (tuple(clip.visual.preprocess_cfg[name]) for name in ("mean", "std"))
    return KnowledgeClip(
        ModelConfig(backbone, pretrained, settings, mean, std, (*relations,)), clip
    )


def load_clip(backbone: str, pretrained: str | None) -> tuple[open_clip.CLIP, dict[str, Any]]:
    """open_clip's model, and the configuration that builds it again."""
    settings = open_clip.get_model_config(backbone)
    require(
        settings,
        f"--backbone {backbone} is unknown. Use tiny, paper, or a name from open_clip.",
    )
    unsupported = UserError(
        f"--backbone {backbone} is not supported: it must have CLIP's own ViT, causal text "
        "Transformer and tokenizer, as ViT-B-32, ViT-B-16, ViT-L-14 and ViT-H-14 do."
    )
    vision, text = settings.get("vision_cfg", {}), settings.get("text_cfg", {})
    plain_text = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}
    if not vision.get("patch_size") or not text or set(text) - plain_text:
        raise unsupported

    if pretrained and not os.path.isfile(pretrained):
        tags = open_clip.list_pretrained_tags_by_model(backbone)
        require(
            pretrained in tags,
            f"{backbone} has no weights called {pretrained}. Give --pretrained a file, "
            f"or one of: {', '.join([*tags, 'none'])}.",
        )
        # OpenAI's weights load without QuickGELU too, and then give other embeddings.
        if open_clip.get_pretrained_cfg(backbone, pretrained).get("quick_gelu"):
            settings["quick_gelu"] = True
    try:
        quick_gelu = settings.get("quick_gelu", False)
        clip = open_clip.create_model(backbone, pretrained, force_quick_gelu=quick_gelu)
    except RuntimeError as error:
        raise UserError(f"cannot load {backbone} with the weights {pretrained}: {error}") from error
    if not (
        type(clip) is open_clip.CLIP
        and type(clip.visual) is VisionTransformer
        and type(clip.transformer.resblocks[0]) is ResidualAttentionBlock
    ):
        raise unsupported
    return clip, settings
