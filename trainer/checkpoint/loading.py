"""A model with its history, from a checkpoint, an export or plain CLIP."""

import hashlib
import os
from dataclasses import dataclass, field

import pyarrow as pa
import torch
from msgspec.structs import replace

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.runtime.hashing import stable_hash
from schemas.seen_data import SeenData
from schemas.shard_reader import ShardReader
from trainer.checkpoint import checkpoints, exports
from trainer.checkpoint.tensor_files import check_hash, read_tensors
from trainer.config.model import BackboneConfig
from trainer.model.backbones import PRESETS, check_start_unchanged, empty_clip, start_model
from trainer.model.knowledge_clip import KnowledgeClip


@dataclass
class LoadedModel:
    model: KnowledgeClip
    name: str
    tasks: list[str] = field(default_factory=list)  # those that it was fine-tuned on
    seen: SeenData = field(default_factory=SeenData)  # in all of its runs
    unlisted_data: list[str] = field(default_factory=list)  # see checkpoints.CheckpointMetadata

    @property
    def standing(self) -> str:
        return f"fine-tuned on {', '.join(self.tasks)}" if self.tasks else "zero-shot"

    def origin(self) -> BackboneConfig:
        """The CLIP that it started from."""
        config = self.model.config
        check_start_unchanged(config)
        return BackboneConfig(config.backbone, config.pretrained or "none")


def load_with_history(
    url: str | None, backbone: BackboneConfig | None = None, fusion: str | None = None
) -> LoadedModel:
    """With no `url`, the plain CLIP of `backbone`."""
    backbone = backbone or BackboneConfig()
    if url is None:
        return _load_clip(backbone, fusion or "full")
    backbone.check_use_with(url)
    about: exports.ExportMetadata | checkpoints.CheckpointMetadata
    if folder := _export_folder(url):
        about = exports.read_metadata(folder)
        clip, weights = empty_clip(about.model), storage.join(folder, exports.WEIGHTS)
        clip.load_state_dict(read_tensors(weights, about.files.get(exports.WEIGHTS)))
        model = KnowledgeClip(about.model, clip).eval()
    else:
        folder = checkpoints.find(url)
        model, about = checkpoints.load_model(folder), checkpoints.read_metadata(folder)
    require(
        PRESETS.get(backbone.name, backbone.backbone) in (None, model.config.backbone),
        f"{url} is a {model.config.backbone}, not --backbone {backbone.backbone}.",
    )
    own_fusion = "small" if model.config.lone_radius else "full"
    require(
        fusion in (None, own_fusion), f"{url} has the {own_fusion} fusion, not --fusion {fusion}."
    )
    return LoadedModel(
        model, url, about.tasks, _read_seen(folder, about.files), about.unlisted_data
    )


def _load_clip(backbone: BackboneConfig, fusion: str) -> LoadedModel:
    """An export's weights bring its history, also when they are given as --pretrained."""
    model = start_model(backbone.name, backbone.weights, (), fusion).eval()
    name = f"CLIP {backbone.name} ({backbone.weights or 'random weights'})"
    folder, file = os.path.split(model.config.pretrained or "")
    if file != exports.WEIGHTS or not exports.is_export(folder):
        return LoadedModel(model, name)
    about = exports.read_metadata(folder)
    check_hash(storage.join(folder, file), model.config.pretrained_sha256, about.files.get(file))
    return LoadedModel(
        model, name, about.tasks, _read_seen(folder, about.files), about.unlisted_data
    )


def _export_folder(url: str) -> str | None:
    """An export is named by its folder, or by its description."""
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


def _read_seen(folder: str, hashes: dict[str, str]) -> SeenData:
    files = []
    for name in (TRAINED_IMAGES, *[TRAINED_FACTS] * (TRAINED_FACTS in hashes)):
        url = storage.join(folder, name)
        require(storage.exists(url), f"{url} is missing.")
        files.append(storage.read_bytes(url))
        check_hash(url, hashlib.sha256(files[-1]).hexdigest(), hashes.get(name))
    try:
        return SeenData.decode(*files)
    except pa.ArrowInvalid as error:
        raise UserError(f"{folder}/{TRAINED_IMAGES} is damaged: {error}") from error


def load_pair(
    checkpoint: str | None, baseline: str | None, start: BackboneConfig
) -> tuple[LoadedModel, LoadedModel]:
    """Whichever is not given is the CLIP that the other started from, unless flags name one."""
    if checkpoint and baseline:
        loaded = {
            url: load_with_history(url, start) for url in dict.fromkeys((checkpoint, baseline))
        }
        return loaded[checkpoint], loaded[baseline]
    given = load_with_history(checkpoint or baseline) if checkpoint or baseline else None
    torch.manual_seed(0)  # for a backbone with random weights
    clip = load_with_history(None, given.origin() if given and start == BackboneConfig() else start)
    return (given or clip, clip) if checkpoint else (clip, given or clip)


def build_checksum(build: ShardReader) -> str:
    checksum = stable_hash(*(shard.sha256 for shard in build.manifest.shards))
    return f"the build with checksum {checksum:016x}"


def export_towers(trained: LoadedModel, url: str, overwrite: bool) -> None:
    config, weights = replace(trained.model.config, relations=()), trained.model.towers.clip
    about = exports.ExportMetadata(
        exports.FORMAT_VERSION, config, trained.tasks, trained.unlisted_data
    )
    exports.write(url, overwrite, about, weights.state_dict(), trained.seen)
