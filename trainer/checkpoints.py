"""Checkpoints: safetensors and JSON, so loading one needs no flags and runs no code."""

import re
from typing import Any

import torch
from msgspec import Struct

from schemas import storage
from schemas.errors import UserError, require
from schemas.manifest import TRAINED_PICTURES
from schemas.versioned import read_versioned, write_json
from trainer.model.backbones import empty_clip
from trainer.model.config import ModelConfig
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.tensor_files import read_tensors, write_tensors

FORMAT_VERSION = 2
DESCRIPTION = "checkpoint.json"  # written last: a folder without it is an unfinished save
WEIGHTS, MOMENTS = "model.safetensors", "optimizer.safetensors"


class Description(Struct):
    format_version: int
    step: int
    model: ModelConfig
    run: dict[str, Any]  # the data and the settings, which a resumed run must repeat
    tasks: list[str] = []  # those that it was fine-tuned on, in order


def _folders(run_url: str) -> list[str]:
    root = storage.join(run_url, "checkpoints")
    names = [name for name in storage.list_names(root) if re.fullmatch(r"step-\d{8}", name)]
    return [storage.join(root, name) for name in names]


def _is_whole(folder: str) -> bool:
    return storage.exists(storage.join(folder, DESCRIPTION))


def latest(run_url: str) -> str | None:
    return next(filter(_is_whole, reversed(_folders(run_url))), None)


def find(url: str) -> str:
    """One checkpoint's folder, from that or from the folder of its run."""
    folder = url if _is_whole(url) else latest(url)
    if folder is None:
        raise UserError(f"{url} holds no checkpoint. Give the --output folder of a training run.")
    return folder


def describe(folder: str) -> Description:
    about = read_versioned(storage.join(folder, DESCRIPTION), Description, FORMAT_VERSION)
    if about.format_version == 1:
        about.run |= {"fusion": "full", "reverse": False}
    return about


def _read(folder: str, name: str) -> dict[str, torch.Tensor]:
    """Format 1 had one projection for all queries, where there are now two."""
    tensors = read_tensors(storage.join(folder, name))
    for label, value in tensors.items() if describe(folder).format_version == 1 else ():
        if label.partition("/")[0] == "projection" and value.ndim:
            tensors[label] = torch.stack([value, value])
    return tensors


def save(
    run_url: str,
    description: Description,
    model: KnowledgeClip,
    optimizer: torch.optim.Optimizer,
    trained_pictures: bytes,
    keep: int,
) -> None:
    folder = storage.join(run_url, "checkpoints", f"step-{description.step:08d}")
    moments = {
        f"{name}/{key}": value
        for name, weight in model.named_parameters()
        for key, value in optimizer.state.get(weight, {}).items()
    }
    for name, tensors in ((WEIGHTS, model.state_dict()), (MOMENTS, moments)):
        write_tensors(storage.join(folder, name), tensors)
    storage.write_bytes(storage.join(folder, TRAINED_PICTURES), trained_pictures)
    write_json(storage.join(folder, DESCRIPTION), description)

    kept = list(filter(_is_whole, _folders(run_url)))[-keep:]
    for old in _folders(run_url):
        if old not in kept:
            storage.remove(storage.join(old, DESCRIPTION))  # first, in case we are killed here
            storage.remove(old)


def load_model(url: str) -> KnowledgeClip:
    folder = find(url)
    config = describe(folder).model
    clip = empty_clip(config)
    with torch.device("meta"):
        model = KnowledgeClip(config, clip)
    weights = _read(folder, WEIGHTS)
    require(
        {name: x.shape for name, x in weights.items()}
        == {name: x.shape for name, x in model.state_dict().items()},
        f"{folder}: the weights do not fit the model that {DESCRIPTION} describes.",
    )
    model.load_state_dict(weights, assign=True)
    return model.eval()


def load_moments(folder: str, model: KnowledgeClip, optimizer: torch.optim.Optimizer) -> None:
    weights = dict(model.named_parameters())
    for label, value in _read(folder, MOMENTS).items():
        name, key = label.split("/")
        optimizer.state[weights[name]][key] = value.to(model.device)
