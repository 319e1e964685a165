"""Embeds a user's collection to Parquet: one row for each distinct image and each distinct text."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
from schemas.io.tables import IMAGES_AND_TEXTS
from schemas.runtime.console import describe_item, progress, say
from trainer.checkpoint.loading import load_with_history
from trainer.config.tasks import EmbedConfig, TaskData
from trainer.engine.device import default_device, inference_precision
from trainer.inference.encoding import encode_queries
from trainer.model.queries import Query
from trainer.tasks.files import Skip, TaskFiles
from trainer.tasks.task import image_of
from trainer.tasks.validation import check_image, cut_texts_note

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
        sources = TaskFiles(TaskData(config.data, config.images, columns=config.columns))
        items, skipped = _usable_items(sources)
        say("\n".join([*sources.account(), *(f"Skipped {place}: {why}" for place, why in skipped)]))
        require(items, f"{config.data} holds no image or text that can be used.")
        say(f"Embedding {len(items):,} items, such as:")
        for item in items[:3]:
            shown = describe_item((), item.file.name) if item.file else describe_item([item.name])
            say(f"  {shown}")
        _write_embeddings(items, config)
        say(f"Wrote {len(items):,} to {config.output}; skipped {len(skipped):,}.")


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
            parts = [image_of(item.file) if item.file else item.name for item in group]
            vectors = encode_queries(model, list(map(Query.alone, parts)), precision).cpu().numpy()
            columns = {
                "kind": ["image" if item.file else "text" for item in group],
                "item": [item.name for item in group],
                "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), width),
            }
            writer.write(pa.table(columns, schema=schema))
            update(start + len(group), len(items), "embedded")
    texts = (item.name for item in items if not item.file)
    if note := cut_texts_note(*model.packer.count_cut(texts)):
        say(note)


def _usable_items(sources: TaskFiles) -> tuple[list[Item], list[Skip]]:
    """Returns the distinct texts and decodable images, and everything else with its reason."""
    listed = _table_items(sources, sources.table) if sources.table else _folder_items(sources)
    entries = dict.fromkeys(listed)
    items = [entry for entry in entries if isinstance(entry, Item)]
    skipped = [entry for entry in entries if isinstance(entry, Skip)] + sources.passed_over
    with ThreadPoolExecutor() as pool:
        checks = pool.map(lambda item: check_image(item.file) if item.file else None, items)
    # check_image returns an id for a good image, and the reason as a string for a bad one.
    faults = {item: why for item, why in zip(items, checks, strict=True) if isinstance(why, str)}
    skipped += [Skip(item.name, why) for item, why in faults.items()]
    return [item for item in items if item not in faults], skipped


def _folder_items(sources: TaskFiles) -> list[Item]:
    """Returns every image of a folder or an archive, named by its path within it."""
    require(
        not (sources.options.images or sources.options.columns),
        f"--images and --columns would be ignored: {sources.options.data} is no table.",
    )
    return [Item(file.name.partition("/")[2] or file.name, file) for file in sources.all_images()]


def _table_items(sources: TaskFiles, table: File) -> Iterator[Item | Skip]:
    """Yields the image and the text of each row, or a Skip for one that cannot be used."""
    columns = {role: IMAGES_AND_TEXTS[role] for role in ("image", "text")}
    rows = sources.read_table(table, columns, required=())
    files = sources.named_images(row.cells.get("image", "") for row in rows)
    for row in rows:
        place = f"{table.name}, {row.place}"
        if row.fault:
            yield Skip(place, row.fault)
            continue
        if name := row.cells.get("image"):
            file = files[name]
            yield Item(name, file) if isinstance(file, File) else Skip(place, file)
        if text := row.cells.get("text"):
            yield Skip(place, "its text is a file's name") if looks_like_image(text) else Item(text)
