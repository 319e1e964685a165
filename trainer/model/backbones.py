"""Builds an untrained model from one of open_clip's backbones, or from the built-in `tiny`."""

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

PRESETS = {"paper": "ViT-L-14-quickgelu"}  # other names that --backbone accepts

# A backbone with any other setting is not a plain CLIP, and towers.py would compute it wrongly.
SUPPORTED_TOWER_SETTINGS = {
    "width",
    "head_width",
    "heads",
    "layers",
    "mlp_ratio",
    "ls_init_value",
    "image_size",
    "patch_size",
    "context_length",
    "vocab_size",
}
SMALL_FUSION_RADIUS = 0.05  # keeps a single entity's Y at a cosine over 0.9987 to the towers' own

# The `tiny` backbone is for tests and demos, and needs no download.
TINY_CLIP: dict[str, Any] = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 48, "patch_size": 12, "width": 64, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 64, "heads": 4, "layers": 2},
}
TINY_FUSION: dict[str, Any] = {"fusion_width": 64, "fusion_layers": 2, "fusion_heads": 4}
TINY_TOWER_SEED = 0  # never change it: checkpoints rely on getting the same teacher back


def start_model(
    backbone: str, pretrained: str | None, relations: Sequence[str], fusion: str = "full"
) -> KnowledgeClip:
    """Returns a model with CLIP's towers and new fusion layers, so its Y is CLIP's embedding.

    `pretrained` is an open_clip tag or a weights file. Without it the towers are random.
    `fusion` is "full" or "small".
    """
    config = _model_config(PRESETS.get(backbone, backbone), pretrained, tuple(relations))
    if fusion == "small":
        width = config.clip["embed_dim"] // 2
        config = replace(
            config,
            fusion_width=width,
            fusion_layers=1,
            fusion_heads=max(width // 64, 1),
            single_entity_radius=SMALL_FUSION_RADIUS,
        )
    return KnowledgeClip(config, starting_clip(config))


def starting_clip(config: ModelConfig) -> open_clip.CLIP:
    """Returns the CLIP that a model starts from, which is also its teacher for distillation."""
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

    The same weights can so be made again, as a run's teacher or as a baseline in evaluation.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(TINY_TOWER_SEED)
        clip = open_clip.CLIP(**config.clip)
    # With smaller position embeddings, it takes thousands of steps to tell left from right.
    clip.visual.positional_embedding.data *= 4
    return clip


def check_start_unchanged(config: ModelConfig) -> None:
    """Raises a UserError if the weights file that a model started from has changed or gone.

    Call it before loading that file again, as the model's teacher or its baseline.
    """
    if config.pretrained and config.pretrained_sha256:
        require(
            os.path.isfile(config.pretrained)
            and storage.sha256(config.pretrained) == config.pretrained_sha256,
            f"{config.pretrained} has changed or gone since this model started from it. "
            f"Restore the file with the SHA-256 {config.pretrained_sha256}.",
        )


def empty_clip(config: ModelConfig) -> open_clip.CLIP:
    """Returns a CLIP with uninitialised weights, to load into. It skips the slow random init."""
    with torch.device("meta"):
        clip = open_clip.CLIP(**config.clip)
    clip.to_empty(device="cpu")
    clip.attn_mask.fill_(-torch.inf).triu_(1)  # the causal mask, which no weights file holds
    return clip


def _model_config(backbone: str, pretrained: str | None, relations: tuple[str, ...]) -> ModelConfig:
    """Checks --backbone and --pretrained, and returns their config with the full fusion."""
    if backbone == "tiny":
        require(not pretrained, "--backbone tiny has no pretrained weights.")
        return ModelConfig(
            backbone=backbone,
            pretrained=None,
            clip=TINY_CLIP,
            mean=open_clip.OPENAI_DATASET_MEAN,
            std=open_clip.OPENAI_DATASET_STD,
            relations=relations,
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
        and {*clip["vision_cfg"], *clip["text_cfg"]} <= SUPPORTED_TOWER_SETTINGS,
        f"--backbone {backbone} is not supported: it must have CLIP's own ViT, causal text "
        "Transformer and tokenizer, as ViT-B-32, ViT-B-16, ViT-L-14 and ViT-H-14 do.",
    )
    tag = open_clip.get_pretrained_cfg(backbone, pretrained or "")  # empty if there is no such tag
    file = os.path.abspath(pretrained) if pretrained and not tag else None
    require(
        file is None or os.path.isfile(file),
        f"{backbone} has no weights called {pretrained}. Give --pretrained a file, "
        f"or one of: {', '.join([*open_clip.list_pretrained_tags_by_model(backbone), 'none'])}.",
    )
    if tag.get("quick_gelu"):  # OpenAI's weights also load with GELU, but give wrong embeddings
        clip["quick_gelu"] = True
    return ModelConfig(
        backbone=backbone,
        pretrained=file or pretrained,
        clip=clip,
        mean=tuple(tag.get("mean", open_clip.OPENAI_DATASET_MEAN)),
        std=tuple(tag.get("std", open_clip.OPENAI_DATASET_STD)),
        relations=relations,
        pretrained_sha256=storage.sha256(file) if file else None,
    )
