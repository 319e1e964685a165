"""Reads and writes checkpoints. A run keeps each in a folder, RUN/checkpoints/step-00001000/.

A checkpoint is safetensors, Parquet and JSON files, so loading one runs no code. It describes its
own model, so loading one needs no flags either.
"""

import os
import re
from typing import Any

import torch
from msgspec import Struct

from schemas.errors import UserError, require
from schemas.io import storage
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.seen_data import SeenData
from schemas.versioned import read_versioned, write_json
from trainer.checkpoint.hashed_files import read_tensors, write_file
from trainer.model.backbones import empty_clip
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip

FORMAT_VERSION = 3
METADATA = "checkpoint.json"  # written last: a folder without it is an unfinished save
WEIGHTS = "model.safetensors"
OPTIMIZER_STATE = "optimizer.safetensors"  # its tensors are named PARAMETER/KEY
FILES = (METADATA, WEIGHTS, OPTIMIZER_STATE, TRAINED_IMAGES, TRAINED_FACTS)
RUN_RECORD = "knowledge_clip_run.json"  # in a run's folder: the steps that it is saving or pruning

# Entries of `unlisted_data`.
UNKNOWN_DATA = "unknown"  # anything that an ancestor of the model was trained on
UNKNOWN_TEXTS = "unknown texts"  # the texts of a task that it was fine-tuned on


class ModelMetadata(Struct, kw_only=True):
    """What both a checkpoint and an export record about their model and their files."""

    format_version: int
    model: ModelConfig
    tasks: list[str]  # those that the model was fine-tuned on, in order
    # Training data that evaluation cannot check for leaks, because earlier formats did not list
    # its facts. Each entry is the checksum of a build, UNKNOWN_DATA or UNKNOWN_TEXTS.
    unlisted_data: list[str] = []
    files: dict[str, str] = {}  # from each file's name to its SHA-256


class CheckpointMetadata(ModelMetadata, kw_only=True):
    """The content of checkpoint.json."""

    tasks: list[str] = []  # optional here, but not in an export
    step: int
    run: dict[str, Any]  # the data and the settings by flag name, which a resumed run must repeat

    def changes_in(self, settings: dict[str, Any]) -> list[str]:
        """Returns a message for each flag whose value in `settings` differs from this run's."""
        is_ignored = {
            "class_names_content": self.format_version < 3,  # it was not recorded
            "tower_lr": settings["freeze"] == "both",  # it has no effect
        }
        return [
            f"--{name.replace('_', '-')} was {self.run.get(name)} and is now {value}"
            for name, value in settings.items()
            if self.run.get(name) != value and not is_ignored.get(name)
        ]


def step_folder(run_url: str, step: int) -> str:
    return storage.join(run_url, "checkpoints", f"step-{step:08d}")


def saved_steps(run_url: str) -> list[int]:
    """Returns the steps that have a folder, complete or not, in ascending order."""
    names = storage.list_names(storage.join(run_url, "checkpoints"))
    return [int(name.removeprefix("step-")) for name in names if re.fullmatch(r"step-\d{8}", name)]


def is_complete(folder: str) -> bool:
    return storage.exists(storage.join(folder, METADATA))


def latest(run_url: str) -> str | None:
    """Returns the folder of the run's newest complete checkpoint, or None if it has none."""
    folders = (step_folder(run_url, step) for step in reversed(saved_steps(run_url)))
    return next(filter(is_complete, folders), None)


def find(url: str) -> str:
    """Returns `url` if it is a checkpoint, and the newest checkpoint if it is a run."""
    if folder := url if is_complete(url) else latest(url):
        return folder
    raise UserError(f"{url} holds no checkpoint. Give the --output folder of a training run.")


def read_metadata(folder: str) -> CheckpointMetadata:
    """Reads checkpoint.json, and fills in what earlier formats did not record."""
    metadata = read_versioned(storage.join(folder, METADATA), CheckpointMetadata, FORMAT_VERSION)
    if metadata.format_version == 1:
        metadata.run |= {"fusion": "full", "reverse": False}
    if metadata.format_version < 3:
        build_checksum = metadata.run.get("shards")
        has_parent = metadata.run.get("init") or metadata.run.get("checkpoint")
        metadata.unlisted_data = [
            *([build_checksum] if build_checksum else []),
            *([UNKNOWN_DATA] if has_parent else []),
            *unlisted_texts(metadata.tasks),
        ]
    return metadata


def unlisted_texts(tasks: list[str]) -> list[str]:
    """Returns the `unlisted_data` that these tasks imply in a format that recorded no texts."""
    return [UNKNOWN_TEXTS] if any(task.startswith("glue") for task in tasks) else []


def save(
    folder: str,
    metadata: CheckpointMetadata,
    model: KnowledgeClip,
    optimizer: torch.optim.Optimizer,
    seen: SeenData,
) -> None:
    """Writes a checkpoint's files, and then `metadata` with their hashes."""
    optimizer_state = {
        f"{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }
    contents: dict[str, Any] = {WEIGHTS: model.state_dict(), OPTIMIZER_STATE: optimizer_state}
    for name, content in (contents | seen.encode()).items():
        metadata.files[name] = write_file(storage.join(folder, name), content)
    write_json(storage.join(folder, METADATA), metadata)


def remove(folder: str) -> None:
    """Removes a checkpoint's own files, and then its folder if nothing else is in it."""
    if not os.path.islink(folder):  # a link means that the user has moved it, to keep it
        storage.remove_drafts(folder)
        for name in FILES:  # metadata first, so a half-removed one never looks complete
            storage.remove_file(storage.join(folder, name))
        storage.remove_if_empty(folder)


def load_model(url: str) -> KnowledgeClip:
    """Loads the model of a checkpoint, or of a run's newest one, on the CPU and in eval mode."""
    folder = find(url)
    config = read_metadata(folder).model
    with torch.device("meta"):  # skips the random initialisation
        model = KnowledgeClip(config, empty_clip(config))
    weights = _read_upgraded(folder, WEIGHTS)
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
    """Restores the optimizer state of each of the model's parameters, on the model's device."""
    for stored_name, value in _read_upgraded(folder, OPTIMIZER_STATE).items():
        name, key = stored_name.split("/")
        optimizer.state[model.get_parameter(name)][key] = value.to(model.device)


def _read_upgraded(folder: str, file_name: str) -> dict[str, torch.Tensor]:
    """Reads the weights or the optimizer state, in the shapes of the current format."""
    metadata = read_metadata(folder)
    tensors = read_tensors(storage.join(folder, file_name), metadata.files.get(file_name))
    if metadata.format_version == 1:  # it has one projection, for queries with and without images
        for name, value in tensors.items():
            if name.partition("/")[0] == "projection" and value.ndim:  # not Adam's step count
                tensors[name] = torch.stack([value, value])
    return tensors
