"""Embeds a user's collection: one row for each distinct picture and each distinct text."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from schemas import storage
from schemas.console import in_words, progress, say
from schemas.errors import require
from schemas.files import File
from schemas.locks import sole_writer
from schemas.outputs import check_replaceable
from schemas.pictures import looks_like_image
from schemas.tables import PICTURES_AND_TEXTS
from trainer.embedding import answer
from trainer.hardware import default_device, inference_precision
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Query
from trainer.options import Backbone, Precision, TaskData
from trainer.tasks.sources import Skip, Sources
from trainer.tasks.task import picture_of
from trainer.tasks.vetting import check_picture, cut_texts_note
from trainer.trained import load_trained

ROWS_A_GROUP = 4096
Item = tuple[str, File | None]  # a picture's name and file, or a text and None


def embed_collection(
    data: str,
    output: str,
    checkpoint: str | None,
    images: str | None,
    columns: tuple[str, ...],
    overwrite: bool,
    precision: Precision,
    start: Backbone,
) -> None:
    with sole_writer(*storage.absolute(output).rsplit("/", 1)):
        check_replaceable(output, _holds_embeddings)
        require(overwrite or not storage.exists(output), f"{output} exists. Pass --overwrite.")
        sources = Sources(TaskData(data, images, columns=columns))
        items, skipped = _sound_items(sources)
        say("\n".join([*sources.account(), *(f"Skipped {place}: {why}" for place, why in skipped)]))
        require(items, f"{data} holds no picture or text that can be used.")
        say(f"Embedding {len(items):,} items, such as:")
        for name, file in items[:3]:
            say(f"  {in_words((), file.name) if file else in_words([name])}")
        _write(items, len(skipped), output, load_trained(checkpoint, start).model, precision)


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
    queries = [Query.alone(picture_of(file) if file else name) for name, file in items]
    with (
        storage.committed(output) as draft,
        pq.ParquetWriter(draft, schema) as writer,
        progress("items") as update,
    ):
        for first in range(0, len(items), ROWS_A_GROUP):
            rows = slice(first, first + ROWS_A_GROUP)
            vectors = answer(model, queries[rows], precision).cpu().numpy()
            kinds = ["image" if file else "text" for _, file in items[rows]]
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write(
                pa.table([kinds, [name for name, _ in items[rows]], embeddings], schema=schema)
            )
            update(first + len(kinds), len(items), "embedded")
    if note := cut_texts_note(*model.packer.count_cut(name for name, file in items if not file)):
        say(note)
    say(f"Wrote {len(items):,} to {output}; skipped {skipped:,}.")


def _sound_items(sources: Sources) -> tuple[list[Item], list[Skip]]:
    found = list(dict.fromkeys(_items(sources)))
    skipped = [item for item in found if isinstance(item, Skip)] + sources.passed_over
    items: list[Item] = [item for item in found if not isinstance(item, Skip)]
    with ThreadPoolExecutor() as pool:
        checks = list(pool.map(lambda item: item[1] and check_picture(item[1]), items))
    results = list(zip(items, checks, strict=True))
    skipped += [Skip(name, fault) for (name, _), fault in results if isinstance(fault, str)]
    return [item for item, fault in results if not isinstance(fault, str)], skipped


def _items(sources: Sources) -> Iterator[Item | Skip]:
    if sources.table is None:
        options = sources.options
        require(
            not (options.images or options.columns),
            f"--images and --columns would be ignored: {options.data} is no table.",
        )
        yield from ((f.name.partition("/")[2] or f.name, f) for f in sources.all_images())
        return
    columns = {name: PICTURES_AND_TEXTS[name] for name in ("image", "text")}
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
