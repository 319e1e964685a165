"""A model with its history, from a checkpoint, an export or plain CLIP."""

from dataclasses import dataclass, field

import pyarrow as pa
import torch
from msgspec import Struct
from msgspec.structs import replace

from schemas import storage
from schemas.errors import UserError, require
from schemas.hashing import stable_hash
from schemas.manifest import TRAINED_PICTURES
from schemas.picture_ids import PictureId, decode_ids, encode_ids
from schemas.reader import Build
from schemas.versioned import read_versioned, write_json
from trainer import checkpoints
from trainer.model.backbones import PRESETS, empty_clip, start_model
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.options import Backbone
from trainer.tensor_files import read_tensors, write_tensors

EXPORT_VERSION = 1
EXPORT_DESCRIPTION, EXPORT_WEIGHTS = "knowledge_clip.json", "open_clip_model.safetensors"


@dataclass
class Trained:
    model: KnowledgeClip
    name: str
    tasks: list[str] = field(default_factory=list)  # those that it was fine-tuned on
    pictures: set[PictureId] = field(default_factory=set)  # that we trained it on
    build: str | None = None  # the `build_checksum` of its last run, if that was pre-training

    @property
    def standing(self) -> str:
        return f"fine-tuned on {', '.join(self.tasks)}" if self.tasks else "zero-shot"

    @property
    def origin(self) -> Backbone:
        config = self.model.config
        return Backbone(config.backbone, config.pretrained or "none")


class _Export(Struct):
    format_version: int
    model: ModelConfig
    tasks: list[str]


def load_trained(
    url: str | None, backbone: Backbone | None = None, fusion: str = "full"
) -> Trained:
    """With no `url`, the plain CLIP of `backbone`."""
    backbone = backbone or Backbone()
    if url is None:
        name = f"CLIP {backbone.name} ({backbone.weights or 'random weights'})"
        return Trained(start_model(backbone.name, backbone.weights, (), fusion).eval(), name)
    if storage.exists(storage.join(url, EXPORT_DESCRIPTION)):
        about = read_versioned(storage.join(url, EXPORT_DESCRIPTION), _Export, EXPORT_VERSION)
        clip, folder, tasks, build = empty_clip(about.model), url, about.tasks, None
        clip.load_state_dict(read_tensors(storage.join(url, EXPORT_WEIGHTS)))
        model = KnowledgeClip(about.model, clip).eval()
    else:
        folder = checkpoints.find(url)
        model, described = checkpoints.load_model(folder), checkpoints.describe(folder)
        tasks, build = described.tasks, described.run.get("shards")
    require(
        PRESETS.get(backbone.name, backbone.backbone) in (None, model.config.backbone),
        f"{url} is a {model.config.backbone}, not --backbone {backbone.backbone}.",
    )
    require(
        fusion == "full" or model.config.lone_radius,
        f"{url} has the full fusion, not --fusion {fusion}.",
    )
    try:
        pictures = decode_ids(storage.read_bytes(storage.join(folder, TRAINED_PICTURES)))
    except pa.ArrowInvalid as error:
        raise UserError(f"{folder}/{TRAINED_PICTURES} is damaged: {error}") from error
    return Trained(model, url, tasks, pictures, build)


def load_pair(
    checkpoint: str | None, baseline: str | None, start: Backbone
) -> tuple[Trained, Trained]:
    """Whichever is not given is the CLIP that the other started from, unless flags name one."""
    loaded = {url: load_trained(url) for url in dict.fromkeys((checkpoint, baseline)) if url}
    if loaded and start == Backbone():
        start = next(iter(loaded.values())).origin
    if checkpoint and baseline:
        return loaded[checkpoint], loaded[baseline]
    torch.manual_seed(0)  # for a backbone with random weights
    clip = load_trained(None, start)
    return loaded.get(checkpoint or "", clip), loaded.get(baseline or "", clip)


def build_checksum(build: Build) -> str:
    checksum = stable_hash(*(shard.sha256 for shard in build.manifest.shards))
    return f"the build with checksum {checksum:016x}"


def export_towers(trained: Trained, url: str) -> None:
    """open_clip's own layout. The two files beside it keep evaluation honest."""
    config = replace(trained.model.config, relations=())
    write_tensors(storage.join(url, EXPORT_WEIGHTS), trained.model.towers.clip.state_dict())
    storage.write_bytes(storage.join(url, TRAINED_PICTURES), encode_ids(trained.pictures))
    preprocess = {"mean": config.mean, "std": config.std, "size": config.image_size}
    settings = {"model_cfg": config.clip, "preprocess_cfg": preprocess}
    write_json(storage.join(url, "open_clip_config.json"), settings)
    write_json(
        storage.join(url, EXPORT_DESCRIPTION), _Export(EXPORT_VERSION, config, trained.tasks)
    )
