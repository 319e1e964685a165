"""Embeds a user's collection to Parquet: one row for each distinct image and each distinct text."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from schemas.errors import require
from schemas.io import storage
from schemas.io.files import File
from schemas.io.images import looks_like_image
from schemas.io.locks import writer_lock
from schemas.io.outputs import check_replaceable
from schemas.io.tables import IMAGE_TEXT_COLUMNS
from schemas.runtime.console import describe_item, progress, say
from trainer.checkpoint.loading import load_with_history
from trainer.config.tasks import EmbedConfig, TaskData
from trainer.engine.device import default_device, inference_precision
from trainer.engine.messages import truncation_note
from trainer.engine.ranks import World
from trainer.inference.encoding import encode_queries
from trainer.model.queries import Query
from trainer.tasks.files import TaskFiles, lazy_image

ROWS_PER_GROUP = 4096  # embedded and written at once, which bounds the memory


class Item(Struct, frozen=True, gc=False):
    """One image or text to embed."""

    name: str  # the image's path as the user wrote it, or the text itself
    file: File | None = None  # None for a text


def embed_collection(config: EmbedConfig) -> None:
    """Runs `trainer.embed`: lists the items, reports the unusable ones, and embeds the rest."""
    with writer_lock(*storage.absolute(config.output).rsplit("/", 1)):
        check_replaceable(config.output, _holds_embeddings)
        require(
            config.overwrite or not storage.exists(config.output),
            f"{config.output} exists. Pass --overwrite.",
        )
        files = TaskFiles(TaskData(config.data, config.images, columns=config.columns))
        items = _usable_items(files)
        say(files.input_report())
        require(items, f"{config.data} holds no image or text that can be used.")
        say(f"Embedding {len(items):,} items, such as:")
        for item in items[:3]:
            shown = describe_item((), item.file.name) if item.file else describe_item([item.name])
            say(f"  {shown}")
        _write_embeddings(items, config)
        say(f"Wrote {len(items):,} to {config.output}; skipped {len(files.stats.rejects):,}.")


def _holds_embeddings(url: str) -> bool:
    """Returns whether this is a Parquet file with exactly the columns that this command writes."""
    fs, path = storage.locate(url)
    with fs.open(path, "rb") as stream, suppress(pa.ArrowInvalid):
        return pq.read_schema(stream).names == ["kind", "item", "embedding"]
    return False


def _write_embeddings(items: list[Item], config: EmbedConfig) -> None:
    """Loads the model, and writes the columns `kind`, `item` and `embedding` for each item."""
    model = load_with_history(config.checkpoint, config.clip).model.to(default_device())
    precision = inference_precision(config.precision, model.device)
    width = model.config.clip["embed_dim"]
    schema = pa.schema(
        {"kind": pa.string(), "item": pa.string(), "embedding": pa.list_(pa.float32(), width)}
    )
    with (
        storage.atomic_write(config.output) as draft,
        pq.ParquetWriter(draft, schema) as writer,
        progress("items") as update,
    ):
        for start in range(0, len(items), ROWS_PER_GROUP):
            group = items[start : start + ROWS_PER_GROUP]
            parts = [lazy_image(item.file) if item.file else item.name for item in group]
            vectors = encode_queries(model, list(map(Query.alone, parts)), precision).cpu().numpy()
            columns = {
                "kind": ["image" if item.file else "text" for item in group],
                "item": [item.name for item in group],
                "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), width),
            }
            writer.write(pa.table(columns, schema=schema))
            update(start + len(group), len(items), "embedded")
    texts = (item.name for item in items if not item.file)
    if note := truncation_note(*model.packer.count_truncated(texts)):
        say(note)


def _usable_items(files: TaskFiles) -> list[Item]:
    """Returns the distinct texts and valid images, and reports the others to `files.skip`."""
    listed = _table_items(files, files.table) if files.table else _folder_items(files)
    items = list(dict.fromkeys(listed))
    images = [(item.name, item.file) for item in items if item.file]
    valid = files.check_images(images, World(default_device()))
    return [item for item in items if not item.file or item.file in valid]


def _folder_items(files: TaskFiles) -> list[Item]:
    """Returns every image of a folder or an archive, named by its path within it."""
    require(
        not (files.options.images or files.options.columns),
        f"--images and --columns would be ignored: {files.options.data} is no table.",
    )
    return [Item(file.name.partition("/")[2] or file.name, file) for file in files.all_images()]


def _table_items(files: TaskFiles, table: File) -> Iterator[Item]:
    """Yields the image and the text of each row, and skips those that cannot be used."""
    columns = {role: IMAGE_TEXT_COLUMNS[role] for role in ("image", "text")}
    rows = files.read_table(table, columns, required=())
    images = files.named_images(row.cells.get("image", "") for row in rows)
    for row in rows:
        place = f"{table.name}, {row.place}"
        if row.fault:
            files.skip(place, row.fault)
            continue
        if name := row.cells.get("image"):
            if isinstance(image := images[name], File):
                yield Item(name, image)
            else:
                files.skip(place, image)  # it says why there is none
        text = row.cells.get("text", "")
        if looks_like_image(text):
            files.skip(place, "its text is a file's name")
        elif text:
            yield Item(text)
