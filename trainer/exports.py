"""An export: the two towers in open_clip's own layout, and files that keep evaluation honest."""

from collections.abc import Mapping
from contextlib import ExitStack

import msgspec
from msgspec import Struct
from torch import Tensor

from schemas import storage
from schemas.errors import require
from schemas.locks import LOCK, sole_writer
from schemas.manifest import TRAINED_FACTS, TRAINED_PICTURES
from schemas.outputs import not_ours
from schemas.seen import Seen
from schemas.versioned import read_versioned
from trainer import checkpoints
from trainer.model.config import ModelConfig
from trainer.tensor_files import write_tensors

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS = "knowledge_clip.json", "open_clip_model.safetensors"
OPEN_CLIP_CONFIG = "open_clip_config.json"
FILES = (DESCRIPTION, WEIGHTS, OPEN_CLIP_CONFIG, TRAINED_PICTURES, TRAINED_FACTS)


class Description(Struct):
    format_version: int
    model: ModelConfig
    tasks: list[str]
    unlisted_data: list[str] = msgspec.field(default_factory=lambda: [checkpoints.UNKNOWN_DATA])
    files: dict[str, str] = {}  # name to SHA-256


def is_export(url: str) -> bool:
    return storage.exists(storage.join(url, DESCRIPTION))


def describe(url: str) -> Description:
    return read_versioned(storage.join(url, DESCRIPTION), Description, FORMAT_VERSION)


def check_folder(url: str, overwrite: bool) -> None:
    """`overwrite` allows other files beside the export, and replaces only an earlier export."""
    names = {n for n in storage.list_names(url) if not n.startswith((LOCK, storage.PARTIAL))}
    require(
        not (checkpoints.latest(url) or names & {checkpoints.DESCRIPTION, checkpoints.RUN_RECORD}),
        f"{url} holds a run or a checkpoint, which an export would hide. Choose another --output.",
    )
    require(overwrite or not names, f"{url} is not empty. Pass --overwrite, or choose another.")
    hashes = describe(url).files if DESCRIPTION in names else None
    for name in sorted(names.intersection(FILES)):
        file = storage.join(url, name)
        if hashes is None or (name in hashes and storage.sha256(file) != hashes[name]):
            raise not_ours(file)


def write(
    url: str, overwrite: bool, about: Description, weights: Mapping[str, Tensor], seen: Seen
) -> None:
    """Every file is whole before the first takes its name, and the description comes last."""
    config = about.model
    preprocess = {"mean": config.mean, "std": config.std, "size": config.image_size}
    settings = {"model_cfg": config.clip, "preprocess_cfg": preprocess}
    with sole_writer(url), ExitStack() as stack:
        check_folder(url, overwrite)
        storage.remove_drafts(url)
        drafts = {n: stack.enter_context(storage.committed(storage.join(url, n))) for n in FILES}
        write_tensors(str(drafts[WEIGHTS]), weights)
        for name, data in {OPEN_CLIP_CONFIG: _json(settings), **seen.encode()}.items():
            drafts[name].write_bytes(data)
        about.files = {name: storage.sha256(str(drafts[name])) for name in FILES[1:]}
        drafts[DESCRIPTION].write_bytes(_json(about))


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
