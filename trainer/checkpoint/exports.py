"""An export: the two towers in open_clip's own layout, and files that keep evaluation honest."""

from collections.abc import Mapping
from contextlib import ExitStack

import msgspec
from msgspec import Struct
from torch import Tensor

from schemas.errors import require
from schemas.io import storage
from schemas.io.locks import LOCK, writer_lock
from schemas.io.outputs import not_ours
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.seen_data import SeenData
from schemas.versioned import encode_json, read_versioned, write_json
from trainer.checkpoint import checkpoints
from trainer.checkpoint.tensor_files import write_tensors
from trainer.model.config import ModelConfig

FORMAT_VERSION = 2
METADATA, WEIGHTS = "knowledge_clip.json", "open_clip_model.safetensors"
OPEN_CLIP_CONFIG = "open_clip_config.json"
FILES = (METADATA, WEIGHTS, OPEN_CLIP_CONFIG, TRAINED_IMAGES, TRAINED_FACTS)
PENDING = "knowledge_clip_pending.json"  # the hashes of old and new files, while they change places


class ExportMetadata(Struct):
    format_version: int
    model: ModelConfig
    tasks: list[str]
    unlisted_data: list[str] = []  # as in a checkpoint
    files: dict[str, str] = {}  # name to SHA-256


def is_export(url: str) -> bool:
    return storage.exists(storage.join(url, METADATA))


def read_metadata(url: str) -> ExportMetadata:
    about = read_versioned(storage.join(url, METADATA), ExportMetadata, FORMAT_VERSION)
    if about.format_version == 1:
        about.unlisted_data = [checkpoints.UNKNOWN_DATA, *checkpoints.unlisted_texts(about.tasks)]
    return about


def check_folder(url: str, overwrite: bool) -> None:
    """`overwrite` allows other files beside the export, and replaces only an earlier export."""
    names = {n for n in storage.list_names(url) if not n.startswith((LOCK, storage.PARTIAL))}
    require(
        not (checkpoints.latest(url) or names & {checkpoints.METADATA, checkpoints.RUN_RECORD}),
        f"{url} holds a run or a checkpoint, which an export would hide. Choose another --output.",
    )
    if PENDING in names:  # an export was stopped in its last moment
        ours = msgspec.json.decode(storage.read_bytes(storage.join(url, PENDING)), type=list[str])
        foreign = [name for name, found in _hashes(url).items() if found not in ours]
    else:
        require(overwrite or not names, f"{url} is not empty. Pass --overwrite, or choose another.")
        foreign = list(names.intersection(FILES))
        if METADATA in names and (listed := read_metadata(url).files):
            foreign = [
                name for name, found in _hashes(url).items() if listed.get(name, found) != found
            ]
        elif METADATA in names:  # format 1 has no hashes, and no table of facts
            foreign = list(names & {TRAINED_FACTS})
    if foreign:
        raise not_ours(storage.join(url, min(foreign)))


def _hashes(url: str) -> dict[str, str]:
    present = set(storage.list_names(url)).intersection(FILES)
    return {name: storage.sha256(storage.join(url, name)) for name in present}


def write(
    url: str, overwrite: bool, about: ExportMetadata, weights: Mapping[str, Tensor], seen: SeenData
) -> None:
    """Every file is whole before the first takes its name, and the description comes last."""
    config = about.model
    preprocess = {"mean": config.mean, "std": config.std, "size": config.image_size}
    settings = {"model_cfg": config.clip, "preprocess_cfg": preprocess}
    with writer_lock(url):
        check_folder(url, overwrite)
        storage.remove_drafts(url)
        with ExitStack() as stack:
            drafts = {
                n: stack.enter_context(storage.atomic_write(storage.join(url, n))) for n in FILES
            }
            about.files = {WEIGHTS: write_tensors(str(drafts[WEIGHTS]), weights)}
            for name, data in {OPEN_CLIP_CONFIG: encode_json(settings), **seen.encode()}.items():
                drafts[name].write_bytes(data)
                about.files[name] = storage.sha256(str(drafts[name]))
            drafts[METADATA].write_bytes(encode_json(about))
            new = [*about.files.values(), storage.sha256(str(drafts[METADATA]))]
            write_json(storage.join(url, PENDING), [*_hashes(url).values(), *new])
        storage.remove_file(storage.join(url, PENDING))
