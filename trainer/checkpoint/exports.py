"""Writes exports: folders that hold a model's two towers in open_clip's own layout.

An export also records what the model was trained on, so that evaluation can still find leaks.
"""

from contextlib import ExitStack

import msgspec

from schemas.errors import require
from schemas.io import storage
from schemas.io.locks import LOCK, writer_lock
from schemas.io.outputs import foreign_file_error
from schemas.manifest import TRAINED_FACTS, TRAINED_IMAGES
from schemas.seen_data import SeenData
from schemas.versioned import encode_json, read_versioned, write_json
from trainer.checkpoint import checkpoints
from trainer.checkpoint.hashed_files import write_file
from trainer.model.knowledge_clip import KnowledgeClip

FORMAT_VERSION = 2
METADATA = "knowledge_clip.json"
WEIGHTS = "open_clip_model.safetensors"
OPEN_CLIP_CONFIG = "open_clip_config.json"
FILES = (METADATA, WEIGHTS, OPEN_CLIP_CONFIG, TRAINED_IMAGES, TRAINED_FACTS)
# Exists only while new files replace old ones, and lists the hashes of both. If the export is
# killed then, it shows the next attempt that the mixture is safe to replace.
PENDING = "knowledge_clip_pending.json"


def is_export(url: str) -> bool:
    return storage.exists(storage.join(url, METADATA))


def read_metadata(url: str) -> checkpoints.ModelMetadata:
    """Reads knowledge_clip.json, and fills in what format 1 did not record."""
    metadata = read_versioned(
        storage.join(url, METADATA), checkpoints.ModelMetadata, FORMAT_VERSION
    )
    if metadata.format_version == 1:
        metadata.unlisted_data = [
            checkpoints.UNKNOWN_DATA,
            *checkpoints.unlisted_texts(metadata.tasks),
        ]
    return metadata


def check_folder(url: str, overwrite: bool) -> None:
    """Raises a UserError unless an export may be written to this folder.

    With `overwrite` the folder may hold other files, but only an earlier export is ever replaced.
    """
    names = {n for n in storage.list_names(url) if not n.startswith((LOCK, storage.DRAFT_PREFIX))}
    require(
        not (checkpoints.latest(url) or names & {checkpoints.METADATA, checkpoints.RUN_RECORD}),
        f"{url} holds a run or a checkpoint, which an export would hide. Choose another --output.",
    )
    require(
        overwrite or not names or PENDING in names,
        f"{url} is not empty. Pass --overwrite, or choose another.",
    )
    if foreign := _foreign_files(url, names):
        raise foreign_file_error(storage.join(url, min(foreign)))


def _foreign_files(url: str, names: set[str]) -> set[str]:
    """Returns the files that an export would replace, but that no earlier export wrote."""
    if PENDING in names:
        known = msgspec.json.decode(storage.read_bytes(storage.join(url, PENDING)), type=list[str])
        return {name for name, sha256 in _hashes(url).items() if sha256 not in known}
    if METADATA not in names:
        return names.intersection(FILES)
    if recorded := read_metadata(url).files:
        return {
            name for name, sha256 in _hashes(url).items() if recorded.get(name, sha256) != sha256
        }
    return names & {TRAINED_FACTS}  # format 1 records no hashes, and has every file but this one


def _hashes(url: str) -> dict[str, str]:
    """Returns the SHA-256 of each of `FILES` that the folder holds."""
    return {n: storage.sha256(storage.join(url, n)) for n in storage.list_names(url) if n in FILES}


def write(
    url: str,
    overwrite: bool,
    model: KnowledgeClip,
    tasks: list[str],
    unlisted_data: list[str],
    seen: SeenData,
) -> None:
    """Exports the model's towers, with the record of what it was trained on.

    Every file is written as a draft before any gets its final name, and the metadata gets it last.
    """
    config = msgspec.structs.replace(model.config, relations=())  # the classifier is not exported
    preprocess = {"mean": config.mean, "std": config.std, "size": config.image_size}
    settings = encode_json({"model_cfg": config.clip, "preprocess_cfg": preprocess})
    with writer_lock(url):
        check_folder(url, overwrite)
        storage.remove_drafts(url)
        with ExitStack() as stack:  # on exit it renames the drafts, in the reverse order of FILES
            drafts = {
                name: stack.enter_context(storage.atomic_write(storage.join(url, name)))
                for name in FILES
            }
            hashes = {WEIGHTS: write_file(str(drafts[WEIGHTS]), model.towers.clip.state_dict())}
            for name, data in {OPEN_CLIP_CONFIG: settings, **seen.encode()}.items():
                hashes[name] = write_file(str(drafts[name]), data)
            metadata = checkpoints.ModelMetadata(
                format_version=FORMAT_VERSION,
                model=config,
                tasks=tasks,
                unlisted_data=unlisted_data,
                files=hashes,
            )
            metadata_hash = write_file(str(drafts[METADATA]), encode_json(metadata))
            write_json(
                storage.join(url, PENDING),
                [*_hashes(url).values(), *hashes.values(), metadata_hash],
            )
        storage.remove_file(storage.join(url, PENDING))
