"""A model with its history, from a checkpoint, an export or plain CLIP."""

import hashlib
import os
from dataclasses import dataclass, field

import pyarrow as pa
import torch
from msgspec.structs import replace

from schemas import storage
from schemas.errors import UserError, require
from schemas.hashing import stable_hash
from schemas.manifest import TRAINED_FACTS, TRAINED_PICTURES
from schemas.reader import Build
from schemas.seen import Seen
from trainer import checkpoints, exports
from trainer.model.backbones import PRESETS, check_start_unchanged, empty_clip, start_model
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.options import Backbone
from trainer.tensor_files import check_hash, read_tensors


@dataclass
class Trained:
    model: KnowledgeClip
    name: str
    tasks: list[str] = field(default_factory=list)  # those that it was fine-tuned on
    seen: Seen = field(default_factory=Seen)  # in all of its runs
    unlisted_data: list[str] = field(default_factory=list)  # see checkpoints.Description

    @property
    def standing(self) -> str:
        return f"fine-tuned on {', '.join(self.tasks)}" if self.tasks else "zero-shot"

    def origin(self) -> Backbone:
        """The CLIP that it started from."""
        config = self.model.config
        check_start_unchanged(config)
        return Backbone(config.backbone, config.pretrained or "none")


def load_trained(
    url: str | None, backbone: Backbone | None = None, fusion: str | None = None
) -> Trained:
    """With no `url`, the plain CLIP of `backbone`."""
    backbone = backbone or Backbone()
    if url is None:
        return _load_clip(backbone, fusion or "full")
    backbone.check_use_with(url)
    about: exports.Description | checkpoints.Description
    if folder := _export_folder(url):
        about = exports.describe(folder)
        clip, weights = empty_clip(about.model), storage.join(folder, exports.WEIGHTS)
        clip.load_state_dict(read_tensors(weights, about.files.get(exports.WEIGHTS)))
        model = KnowledgeClip(about.model, clip).eval()
    else:
        folder = checkpoints.find(url)
        model, about = checkpoints.load_model(folder), checkpoints.describe(folder)
    require(
        PRESETS.get(backbone.name, backbone.backbone) in (None, model.config.backbone),
        f"{url} is a {model.config.backbone}, not --backbone {backbone.backbone}.",
    )
    own_fusion = "small" if model.config.lone_radius else "full"
    require(
        fusion in (None, own_fusion), f"{url} has the {own_fusion} fusion, not --fusion {fusion}."
    )
    return Trained(model, url, about.tasks, _read_seen(folder, about.files), about.unlisted_data)


def _load_clip(backbone: Backbone, fusion: str) -> Trained:
    """An export's weights bring its history, also when they are given as --pretrained."""
    model = start_model(backbone.name, backbone.weights, (), fusion).eval()
    name = f"CLIP {backbone.name} ({backbone.weights or 'random weights'})"
    folder, file = os.path.split(model.config.pretrained or "")
    if file != exports.WEIGHTS or not exports.is_export(folder):
        return Trained(model, name)
    about = exports.describe(folder)
    check_hash(storage.join(folder, file), model.config.pretrained_sha256, about.files.get(file))
    return Trained(model, name, about.tasks, _read_seen(folder, about.files), about.unlisted_data)


def _export_folder(url: str) -> str | None:
    """An export is named by its folder, or by its description."""
    if url.endswith(f"/{exports.DESCRIPTION}"):
        return url.rpartition("/")[0]
    if not exports.is_export(url):
        return None
    checkpoint = checkpoints.latest(url)
    require(
        not checkpoint,
        f"{url} holds both a run and an export. Give {checkpoint} or {url}/{exports.DESCRIPTION}.",
    )
    return url


def _read_seen(folder: str, hashes: dict[str, str]) -> Seen:
    files = []
    for name in (TRAINED_PICTURES, *[TRAINED_FACTS] * (TRAINED_FACTS in hashes)):
        url = storage.join(folder, name)
        require(storage.exists(url), f"{url} is missing.")
        files.append(storage.read_bytes(url))
        check_hash(url, hashlib.sha256(files[-1]).hexdigest(), hashes.get(name))
    try:
        return Seen.decode(*files)
    except pa.ArrowInvalid as error:
        raise UserError(f"{folder}/{TRAINED_PICTURES} is damaged: {error}") from error


def load_pair(
    checkpoint: str | None, baseline: str | None, start: Backbone
) -> tuple[Trained, Trained]:
    """Whichever is not given is the CLIP that the other started from, unless flags name one."""
    if checkpoint and baseline:
        loaded = {url: load_trained(url, start) for url in dict.fromkeys((checkpoint, baseline))}
        return loaded[checkpoint], loaded[baseline]
    given = load_trained(checkpoint or baseline) if checkpoint or baseline else None
    torch.manual_seed(0)  # for a backbone with random weights
    clip = load_trained(None, given.origin() if given and start == Backbone() else start)
    return (given or clip, clip) if checkpoint else (clip, given or clip)


def build_checksum(build: Build) -> str:
    checksum = stable_hash(*(shard.sha256 for shard in build.manifest.shards))
    return f"the build with checksum {checksum:016x}"


def export_towers(trained: Trained, url: str, overwrite: bool) -> None:
    config, weights = replace(trained.model.config, relations=()), trained.model.towers.clip
    about = exports.Description(
        exports.FORMAT_VERSION, config, trained.tasks, trained.unlisted_data
    )
    exports.write(url, overwrite, about, weights.state_dict(), trained.seen)
