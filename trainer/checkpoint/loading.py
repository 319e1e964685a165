"""Loads a model and its training history, from a run, a checkpoint, an export or plain CLIP."""

import os
from dataclasses import dataclass, field

import pyarrow as pa
import torch

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData
from schemas.shard_reader import ShardReader
from trainer.checkpoint import checkpoints, exports
from trainer.checkpoint.hashed_files import check_hash, read_bytes, read_tensors
from trainer.config.model import BackboneConfig
from trainer.model.backbones import (
    PRESETS,
    check_start_unchanged,
    empty_clip,
    start_model,
    starting_clip,
)
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import tower_of


@dataclass
class LoadedModel:
    """A model and what it was trained on, which evaluation needs in order to report leaks."""

    model: KnowledgeClip
    name: str  # as tables and charts show it
    tasks: list[str] = field(default_factory=list)  # those that it was fine-tuned on
    seen: SeenData = field(default_factory=SeenData)  # the images and facts of all its runs
    unlisted_data: list[str] = field(default_factory=list)  # see checkpoints.ModelMetadata

    @property
    def fine_tuning_status(self) -> str:
        """The fine-tuning status, as results show it."""
        return f"fine-tuned on {', '.join(self.tasks)}" if self.tasks else "zero-shot"

    def starting_backbone(self) -> BackboneConfig:
        """Returns the flags that load the CLIP which this model started from."""
        check_start_unchanged(self.model.config)
        return BackboneConfig(self.model.config.backbone, self.model.config.pretrained or "none")


def load_with_history(
    url: str | None,
    backbone: BackboneConfig | None = None,
    fusion: str | None = None,
    blend: float | None = None,
) -> LoadedModel:
    """Loads a run's newest checkpoint, a checkpoint or an export, on the CPU and in eval mode.

    With no `url`, it loads the plain CLIP that `backbone` names, with new fusion layers.
    Otherwise `backbone` and `fusion` are only checked against what was loaded. `blend` takes
    the place of the run's own --blend, which an export has already applied.
    """
    backbone = backbone or BackboneConfig()
    if url is None:
        return _load_clip(backbone, fusion or "full")
    backbone.check_use_with(url)
    freeze = "none"
    if folder := _export_folder(url):
        metadata = exports.read_metadata(folder)
        model = KnowledgeClip(metadata.model, empty_clip(metadata.model)).eval()
        model.towers.clip.load_state_dict(
            read_tensors(storage.join(folder, exports.WEIGHTS), metadata.files.get(exports.WEIGHTS))
        )
    else:
        folder = checkpoints.find(url)
        metadata = checkpoints.read_metadata(folder)
        model = checkpoints.load_model(folder)
        blend = metadata.run.get("blend") if blend is None else blend
        freeze = metadata.run["freeze"]
    if blend is not None and blend < 1:
        _blend_with_start(model, blend, freeze)
    require(
        backbone.backbone is None
        or PRESETS.get(backbone.name, backbone.name) == model.config.backbone,
        f"{url} is a {model.config.backbone}, not --backbone {backbone.backbone}.",
    )
    stored_fusion = "small" if model.config.single_entity_radius else "full"
    require(
        fusion in (None, stored_fusion),
        f"{url} has the {stored_fusion} fusion, not --fusion {fusion}.",
    )
    return _with_history(model, url, folder, metadata)


@torch.no_grad()
def _blend_with_start(model: KnowledgeClip, share: float, freeze: str) -> None:
    """Moves the towers towards the CLIP that they started from, until `share` of the way is left.

    Such a mean keeps most of what fine-tuning gained, and regains most of what it forgot (WiSE-FT,
    Wortsman et al. 2022). A tower that the run froze stays as any earlier run left it.
    """
    require(model.config.has_known_start, "--blend needs a pretrained or tiny backbone.")
    check_start_unchanged(model.config)
    start = starting_clip(model.config).state_dict()
    for name, weight in model.towers.clip.named_parameters():
        if freeze not in (tower_of(name), "both"):
            weight.lerp_(start[name], 1 - share)


def load_pair(
    checkpoint: str | None,
    baseline: str | None,
    backbone: BackboneConfig,
    blend: float | None = None,
) -> tuple[LoadedModel, LoadedModel]:
    """Loads a model and the baseline to compare it with.

    One that is not given is plain CLIP: that of `backbone` if its flags are set, and otherwise the
    CLIP that the other model started from. If both are the same, it is loaded once.
    `blend` is for the checkpoint alone.
    """
    if checkpoint and baseline:
        first = load_with_history(checkpoint, backbone, blend=blend)
        is_same = baseline == checkpoint and blend is None
        return first, (first if is_same else load_with_history(baseline, backbone))
    url = checkpoint or baseline
    given = load_with_history(url, blend=blend) if url else None
    if given and backbone == BackboneConfig():
        backbone = given.starting_backbone()
    torch.manual_seed(0)  # so that a backbone with random weights is the same each time
    clip = load_with_history(None, backbone)
    return (given or clip, clip) if checkpoint else (clip, given or clip)


def build_checksum(shards: ShardReader) -> str:
    """Returns the name under which a checkpoint records the build that it was trained on."""
    checksum = stable_hash(*(shard.sha256 for shard in shards.manifest.shards))
    return f"the build with checksum {checksum:016x}"


def _load_clip(backbone: BackboneConfig, fusion: str) -> LoadedModel:
    """Loads plain CLIP. If --pretrained is an export's weights file, its history comes along."""
    model = start_model(backbone.name, backbone.weights, (), fusion).eval()
    name = f"CLIP {backbone.name} ({backbone.weights or 'random weights'})"
    folder, file = os.path.split(model.config.pretrained or "")
    if file != exports.WEIGHTS or not exports.is_export(folder):
        return LoadedModel(model, name)
    metadata = exports.read_metadata(folder)
    check_hash(storage.join(folder, file), model.config.pretrained_sha256, metadata.files.get(file))
    return _with_history(model, name, folder, metadata)


def _export_folder(url: str) -> str | None:
    """Returns the export's folder if `url` is that folder or its metadata file, and else None."""
    if url.endswith(f"/{exports.METADATA}"):
        return url.rpartition("/")[0]
    if not exports.is_export(url):
        return None
    checkpoint = checkpoints.latest(url)
    require(
        not checkpoint,
        f"{url} holds both a run and an export. Give {checkpoint} or {url}/{exports.METADATA}.",
    )
    return url


def _with_history(
    model: KnowledgeClip, name: str, folder: str, metadata: checkpoints.ModelMetadata
) -> LoadedModel:
    """Reads the images and facts that the model in `folder` was trained on."""
    # Earlier formats have no file of facts.
    files = [TRAINED_IMAGES, TRAINED_FACTS] if TRAINED_FACTS in metadata.files else [TRAINED_IMAGES]
    contents = [read_bytes(storage.join(folder, f), metadata.files.get(f)) for f in files]
    try:
        seen = SeenData.decode(*contents)
    except pa.ArrowInvalid as error:
        raise UserError(f"{folder}/{TRAINED_IMAGES} is damaged: {error}") from error
    return LoadedModel(model, name, metadata.tasks, seen, metadata.unlisted_data)
