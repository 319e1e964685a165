"""Embeds a user's collection: one row for each distinct image and each distinct text."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.errors import require
from schemas.io import storage
from schemas.io.files import File
from schemas.io.images import looks_like_image
from schemas.io.locks import writer_lock
from schemas.io.outputs import check_replaceable
from schemas.io.tables import IMAGES_AND_TEXTS
from schemas.runtime.console import describe_item, progress, say
from trainer.checkpoint.loading import load_with_history
from trainer.config.model import Precision
from trainer.config.tasks import EmbedConfig, TaskData
from trainer.engine.device import default_device, inference_precision
from trainer.inference.encoding import encode_queries
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Query
from trainer.tasks.files import Skip, TaskFiles
from trainer.tasks.task import image_of
from trainer.tasks.validation import check_image, cut_texts_note

ROWS_PER_GROUP = 4096
Item = tuple[str, File | None]  # an image's name and file, or a text and None


def embed_collection(config: EmbedConfig) -> None:
    with writer_lock(*storage.absolute(config.output).rsplit("/", 1)):
        check_replaceable(config.output, _holds_embeddings)
        require(
            config.overwrite or not storage.exists(config.output),
            f"{config.output} exists. Pass --overwrite.",
        )
        sources = TaskFiles(TaskData(config.data, config.images, columns=config.columns))
        items, skipped = _sound_items(sources)
        say("\n".join([*sources.account(), *(f"Skipped {place}: {why}" for place, why in skipped)]))
        require(items, f"{config.data} holds no image or text that can be used.")
        say(f"Embedding {len(items):,} items, such as:")
        for name, file in items[:3]:
            say(f"  {describe_item((), file.name) if file else describe_item([name])}")
        _write(
            items,
            len(skipped),
            config.output,
            load_with_history(config.checkpoint, config.clip).model,
            config.precision,
        )


def _holds_embeddings(url: str) -> bool:
    """Whether it has our columns, and no others."""
    fs, path = storage.locate(url)
    with fs.open(path, "rb") as stream, suppress(pa.ArrowInvalid):
        return pq.read_schema(stream).names == ["kind", "item", "embedding"]
    return False


def _write(
    items: list[Item], skipped: int, output: str, model: KnowledgeClip, precision: Precision
) -> None:
    model = model.to(default_device())
    precision, width = inference_precision(precision, model.device), model.config.clip["embed_dim"]

    schema = pa.schema(
        {"kind": pa.string(), "item": pa.string(), "embedding": pa.list_(pa.float32(), width)}
    )
    queries = [Query.alone(image_of(file) if file else name) for name, file in items]
    with (
        storage.atomic_write(output) as draft,
        pq.ParquetWriter(draft, schema) as writer,
        progress("items") as update,
    ):
        for first in range(0, len(items), ROWS_PER_GROUP):
            rows = slice(first, first + ROWS_PER_GROUP)
            vectors = encode_queries(model, queries[rows], precision).cpu().numpy()
            kinds = ["image" if file else "text" for _, file in items[rows]]
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write(
                pa.table([kinds, [name for name, _ in items[rows]], embeddings], schema=schema)
            )
            update(first + len(kinds), len(items), "embedded")
    if note := cut_texts_note(*model.packer.count_cut(name for name, file in items if not file)):
        say(note)
    say(f"Wrote {len(items):,} to {output}; skipped {skipped:,}.")


def _sound_items(sources: TaskFiles) -> tuple[list[Item], list[Skip]]:
    found = list(dict.fromkeys(_items(sources)))
    skipped = [item for item in found if isinstance(item, Skip)] + sources.passed_over
    items: list[Item] = [item for item in found if not isinstance(item, Skip)]
    with ThreadPoolExecutor() as pool:
        checks = list(pool.map(lambda item: item[1] and check_image(item[1]), items))
    results = list(zip(items, checks, strict=True))
    skipped += [Skip(name, fault) for (name, _), fault in results if isinstance(fault, str)]
    return [item for item, fault in results if not isinstance(fault, str)], skipped


def _items(sources: TaskFiles) -> Iterator[Item | Skip]:
    if sources.table is None:
        options = sources.options
        require(
            not (options.images or options.columns),
            f"--images and --columns would be ignored: {options.data} is no table.",
        )
        yield from ((f.name.partition("/")[2] or f.name, f) for f in sources.all_images())
        return
    columns = {name: IMAGES_AND_TEXTS[name] for name in ("image", "text")}
    rows = sources.read_table(sources.table, columns, required=())
    files = sources.named_images(row.cells.get("image", "") for row in rows)
    for line, cells, fault in rows:
        place = f"{sources.table.name}, {line}"
        if fault:
            yield Skip(place, fault)
            continue
        if name := cells.get("image"):
            file = files[name]
            yield Skip(place, file) if isinstance(file, str) else (name, file)
        if text := cells.get("text"):
            yield (
                Skip(place, "its text is a file's name") if looks_like_image(text) else (text, None)
            )
