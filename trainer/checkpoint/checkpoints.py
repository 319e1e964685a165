"""Checkpoints: safetensors and JSON, so loading one needs no flags and runs no code."""

import hashlib
import re
from typing import Any

import torch
from msgspec import Struct

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.seen_data import SeenData
from schemas.versioned import read_versioned, write_json
from trainer.checkpoint.tensor_files import read_tensors, write_tensors
from trainer.model.backbones import empty_clip
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip

FORMAT_VERSION = 3
METADATA = "checkpoint.json"  # written last: a folder without it is an unfinished save
WEIGHTS, OPTIMIZER_STATE = "model.safetensors", "optimizer.safetensors"
FILES = (METADATA, WEIGHTS, OPTIMIZER_STATE, TRAINED_IMAGES, TRAINED_FACTS)
RUN_RECORD = "knowledge_clip_run.json"  # in a run's folder: the steps that it is saving or pruning
UNKNOWN_DATA, UNKNOWN_TEXTS = "unknown", "unknown texts"


class CheckpointMetadata(Struct):
    format_version: int
    step: int
    model: ModelConfig
    run: dict[str, Any]  # the data and the settings, which a resumed run must repeat
    tasks: list[str] = []  # those that it was fine-tuned on, in order
    # What it was trained on whose facts it cannot list, since that was stored before format 3:
    # the checksums of builds, UNKNOWN_DATA, or UNKNOWN_TEXTS of a text task.
    unlisted_data: list[str] = []
    files: dict[str, str] = {}  # name to SHA-256

    def changes_in(self, settings: dict[str, Any]) -> list[str]:
        """How these settings differ from its run's, by flag."""
        passed_over = ["class_names_content"] * (self.format_version < 3)  # it was not recorded
        passed_over += ["tower_lr"] * (settings["freeze"] == "both")  # where it has no effect
        return [
            f"--{name.replace('_', '-')} was {self.run.get(name)} and is now {value}"
            for name, value in settings.items()
            if self.run.get(name) != value and name not in passed_over
        ]


def folder_of(run_url: str, step: int) -> str:
    return storage.join(run_url, "checkpoints", f"step-{step:08d}")


def saved_steps(run_url: str) -> list[int]:
    """Those that have a folder, whole or not, in order."""
    names = storage.list_names(storage.join(run_url, "checkpoints"))
    return [int(name[5:]) for name in names if re.fullmatch(r"step-\d{8}", name)]


def is_whole(folder: str) -> bool:
    return storage.exists(storage.join(folder, METADATA))


def latest(run_url: str) -> str | None:
    folders = (folder_of(run_url, step) for step in reversed(saved_steps(run_url)))
    return next(filter(is_whole, folders), None)


def find(url: str) -> str:
    """One checkpoint's folder, from that or from the folder of its run."""
    folder = url if is_whole(url) else latest(url)
    if folder is None:
        raise UserError(f"{url} holds no checkpoint. Give the --output folder of a training run.")
    return folder


def read_metadata(folder: str) -> CheckpointMetadata:
    about = read_versioned(storage.join(folder, METADATA), CheckpointMetadata, FORMAT_VERSION)
    if about.format_version == 1:
        about.run |= {"fusion": "full", "reverse": False}
    if about.format_version < 3:
        has_parent = about.run.get("init") or about.run.get("checkpoint")
        unlisted = about.run.get("shards"), has_parent and UNKNOWN_DATA
        about.unlisted_data = [*filter(None, unlisted), *unlisted_texts(about.tasks)]
    return about


def unlisted_texts(tasks: list[str]) -> list[str]:
    """For a model of an earlier format, which does not list the texts of its tasks."""
    return [UNKNOWN_TEXTS] if any(task.startswith("glue") for task in tasks) else []


def _read(folder: str, name: str) -> dict[str, torch.Tensor]:
    """Format 1 had one projection for all queries, where there are now two."""
    about = read_metadata(folder)
    tensors = read_tensors(storage.join(folder, name), about.files.get(name))
    for label, value in tensors.items() if about.format_version == 1 else ():
        if label.partition("/")[0] == "projection" and value.ndim:
            tensors[label] = torch.stack([value, value])
    return tensors


def save(
    folder: str,
    description: CheckpointMetadata,
    model: KnowledgeClip,
    optimizer: torch.optim.Optimizer,
    seen: SeenData,
) -> None:
    moments = {
        f"{name}/{key}": value
        for name, weight in model.named_parameters()
        for key, value in optimizer.state.get(weight, {}).items()
    }
    for name, tensors in ((WEIGHTS, model.state_dict()), (OPTIMIZER_STATE, moments)):
        description.files[name] = write_tensors(storage.join(folder, name), tensors)
    for name, data in seen.encode().items():
        storage.write_bytes(storage.join(folder, name), data)
        description.files[name] = hashlib.sha256(data).hexdigest()
    write_json(storage.join(folder, METADATA), description)


def load_model(url: str) -> KnowledgeClip:
    folder = find(url)
    config = read_metadata(folder).model
    clip = empty_clip(config)
    with torch.device("meta"):
        model = KnowledgeClip(config, clip)
    weights = _read(folder, WEIGHTS)
    require(
        {name: x.shape for name, x in weights.items()}
        == {name: x.shape for name, x in model.state_dict().items()},
        f"{folder}: the weights do not fit the model that {METADATA} describes.",
    )
    model.load_state_dict(weights, assign=True)
    return model.eval()


def load_optimizer_state(
    folder: str, model: KnowledgeClip, optimizer: torch.optim.Optimizer
) -> None:
    weights = dict(model.named_parameters())
    for label, value in _read(folder, OPTIMIZER_STATE).items():
        name, key = label.split("/")
        optimizer.state[weights[name]][key] = value.to(model.device)
