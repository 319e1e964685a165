"""Starts a model from one of open_clip's backbones, or from a preset."""

import os
from collections.abc import Sequence
from pickle import UnpicklingError
from typing import Any

import open_clip
import torch
from msgspec.structs import replace
from open_clip.pretrained import download_pretrained
from safetensors import SafetensorError

from schemas.errors import UserError, require
from schemas.io import storage
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip

PRESETS = {"paper": "ViT-L-14-quickgelu"}
PLAIN_TOWER_SETTINGS = {"width", "head_width", "heads", "layers", "mlp_ratio", "ls_init_value"}
PLAIN_TOWER_SETTINGS |= {"image_size", "patch_size", "context_length", "vocab_size"}
TINY_CLIP: dict[str, Any] = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 48, "patch_size": 12, "width": 64, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 64, "heads": 4, "layers": 2},
}
TINY_TOWER_SEED = 0
LONE_RADIUS = 0.05  # which keeps a cosine of 0.9987 to the towers' embedding
TINY_FUSION: dict[str, Any] = {"fusion_width": 64, "fusion_layers": 2, "fusion_heads": 4}


def start_model(
    backbone: str, pretrained: str | None, relations: Sequence[str], fusion: str = "full"
) -> KnowledgeClip:
    """A model whose Y equals CLIP's embedding. With no `pretrained`, the towers are random."""
    config = _configure(PRESETS.get(backbone, backbone), pretrained, tuple(relations))
    if fusion == "small":
        width = config.clip["embed_dim"] // 2
        sizes = {"fusion_width": width, "fusion_layers": 1, "fusion_heads": max(width // 64, 1)}
        config = replace(config, **sizes, lone_radius=LONE_RADIUS)
    return KnowledgeClip(config, starting_clip(config))


def starting_clip(config: ModelConfig) -> open_clip.CLIP:
    if config.pretrained is None:
        return _tiny_clip(config) if config.backbone == "tiny" else open_clip.CLIP(**config.clip)
    clip = empty_clip(config)
    tag = open_clip.get_pretrained_cfg(config.backbone, config.pretrained)
    try:
        open_clip.load_checkpoint(clip, download_pretrained(tag) if tag else config.pretrained)
    except (RuntimeError, OSError, UnpicklingError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"cannot load {config.pretrained} into {config.backbone}: {cause}"
        ) from error
    return clip


def _tiny_clip(config: ModelConfig) -> open_clip.CLIP:
    """Draws the tiny backbone's weights from a fixed seed, which stands in for a weights file.

    So they can be made again, as the teacher of a resumed run or as a baseline.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(TINY_TOWER_SEED)
        clip = open_clip.CLIP(**config.clip)
    # With smaller position embeddings, it takes thousands of steps to tell left from right.
    clip.visual.positional_embedding.data *= 4
    return clip


def check_start_unchanged(config: ModelConfig) -> None:
    """Before a model's starting weights are loaded again, as its teacher or its baseline."""
    if (file := config.pretrained) and config.pretrained_sha256:
        require(
            os.path.isfile(file) and storage.sha256(file) == config.pretrained_sha256,
            f"{file} has changed or gone since this model started from it. Restore the file with "
            f"the SHA-256 {config.pretrained_sha256}.",
        )


def empty_clip(config: ModelConfig) -> open_clip.CLIP:
    """For weights to be loaded into, so with no time spent on a random start."""
    with torch.device("meta"):
        clip = open_clip.CLIP(**config.clip)
    clip.to_empty(device="cpu").attn_mask.fill_(-torch.inf).triu_(1)  # not among the weights
    return clip


def _configure(backbone: str, pretrained: str | None, relations: tuple[str, ...]) -> ModelConfig:
    mean, std = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    if backbone == "tiny":
        require(not pretrained, "--backbone tiny has no pretrained weights.")
        return ModelConfig(
            backbone,
            None,
            TINY_CLIP,
            mean,
            std,
            relations,
            tower_seed=TINY_TOWER_SEED,
            **TINY_FUSION,
        )
    require(
        backbone in open_clip.list_models(),
        f"--backbone {backbone} is unknown. Use tiny, paper, or a name from open_clip.",
    )
    clip = open_clip.get_model_config(backbone)
    require(
        set(clip) - {"quick_gelu"} == {"embed_dim", "vision_cfg", "text_cfg"}
        and clip["vision_cfg"].get("patch_size")
        and {*clip["vision_cfg"], *clip["text_cfg"]} <= PLAIN_TOWER_SETTINGS,
        f"--backbone {backbone} is not supported: it must have CLIP's own ViT, causal text "
        "Transformer and tokenizer, as ViT-B-32, ViT-B-16, ViT-L-14 and ViT-H-14 do.",
    )
    tag = open_clip.get_pretrained_cfg(backbone, pretrained or "")
    tags = [*open_clip.list_pretrained_tags_by_model(backbone), "none"]
    require(
        tag or not pretrained or os.path.isfile(pretrained),
        f"{backbone} has no weights called {pretrained}. Give --pretrained a file, "
        f"or one of: {', '.join(tags)}.",
    )
    if tag.get("quick_gelu"):  # OpenAI's weights load without it too, and give other embeddings
        clip["quick_gelu"] = True
    sha256 = None
    if pretrained and not tag:
        pretrained = os.path.abspath(pretrained)
        sha256 = storage.sha256(pretrained)
    mean, std = tuple(tag.get("mean", mean)), tuple(tag.get("std", std))
    return ModelConfig(backbone, pretrained, clip, mean, std, relations, pretrained_sha256=sha256)
